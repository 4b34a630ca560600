"""Comparisons between systems, and their tables and report."""

from bodeb.studies.comparing import compare
from bodeb.studies.comparison import CompareOptions, Comparison

__all__ = ["CompareOptions", "Comparison", "compare"]
