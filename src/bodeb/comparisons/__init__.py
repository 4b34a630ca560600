"""Comparisons between systems, and their tables and report."""

from bodeb.comparisons.comparing import compare
from bodeb.comparisons.comparison import CompareOptions, Comparison

__all__ = ["CompareOptions", "Comparison", "compare"]
