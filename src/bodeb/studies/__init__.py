"""Whole experiments: a recipe becomes jobs, the jobs become tables, and the tables become verdicts."""

from bodeb.studies.running import Study, study

__all__ = ["Study", "study"]
