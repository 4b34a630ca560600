"""Scores for replies from any system. Knows no dialogue model; imports torch only for a model-based score."""
