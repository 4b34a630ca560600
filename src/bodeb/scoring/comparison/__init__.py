"""Comparisons between systems, and their tables and report."""
