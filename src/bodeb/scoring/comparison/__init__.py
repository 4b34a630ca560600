"""Comparisons between systems, and their tables and report."""

from bodeb.scoring.comparison.comparing import compare
from bodeb.scoring.comparison.comparison import CompareOptions, Comparison

__all__ = ["CompareOptions", "Comparison", "compare"]
