"""Dialogue models with Bayesian weights."""
