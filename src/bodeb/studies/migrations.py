"""Which of the work that 0.1.0 left in a study's folder still stands, now that defaults have changed."""

from dataclasses import replace

from bodeb.models.migrations import EARLIER_DEFAULT_BASE
from bodeb.studies.job import Job
from bodeb.studies.rows import RecipeRow, Step
from bodeb.studies.workspace import Workspace


def with_the_earlier_key(step: Step) -> Step:
    """These flags had no default, so writing what is now theirs chose another decoder."""
    names = step.settings.keys() & {"variety", "contrast", "repeat_penalty", "length_bonus"}
    return replace(step, effective=step.effective | {name: float(step.settings[name]) for name in names})


def with_todays_decoder(step: Step) -> Step:
    """Replies that 0.1.0 would have written otherwise get another key, so that no table has both."""
    flags = step.settings
    is_as_long = flags.get("paper") or (flags.get("mean") and "max_new_tokens" in flags)
    is_unchanged = is_as_long and not flags.keys() & {"repeat_penalty", "variety"}
    return step if is_unchanged else replace(step, effective={**step.effective, "decoder": "0.2"})


def on_the_earlier_base(row: RecipeRow) -> RecipeRow:
    def moved(step: Step) -> Step:
        if step.effective.get("base") in (None, EARLIER_DEFAULT_BASE) or "base" in step.settings:
            return step
        base = {"base": EARLIER_DEFAULT_BASE}
        return Step(step.kind, step.settings | base, step.effective | base)

    return row if row.steps[0].kind == "blank" else replace(row, steps=list(map(moved, row.steps)))


def was_finished_earlier(job: Job, workspace: Workspace) -> bool:
    record = workspace.record(job)
    return record is not None and record.versions.get("bodeb") == "0.1.0"


def was_begun_earlier(job: Job, workspace: Workspace) -> bool:
    return was_finished_earlier(job, workspace) or (
        not workspace.record(job) and workspace.output(job).exists()
    )
