"""How a budget is shared among phases, and which model is kept."""

import pytest

from bodeb.training.progress import Phase, Progress, Validation
from bodeb.training.settings import TrainingSettings


def run(settings, until=0.5, perplexities=range(1000, 0, -1), keeps_last=False):
    """Each update's phase. An update takes a minute, and is followed by a validation."""
    progress = Progress(run={}, phases=[Phase(name="a", until=until), Phase(name="b", keeps_last=keeps_last)])
    remaining = iter(perplexities)

    def validate():
        value, rest = next(remaining), {"epochs": 0, "minutes": 0, "tokens": 0, "train_nll": None}
        progress.validations.append(
            Validation(step=progress.step, phase=progress.phases[0].name, nll=value, perplexity=value, **rest)
        )
        progress.leave_finished_phases(settings)

    progress.leave_finished_phases(settings)
    validate()
    while not progress.is_over(settings):
        progress.step, progress.seconds = progress.step + 1, progress.seconds + 60
        validate()
    return "".join(row.phase for row in progress.validations[1:]), progress.best.step


@pytest.mark.parametrize(
    ("budget", "until", "phases"),
    [
        ({"max_steps": 10}, 0.4, "aaaabbbbbb"),
        ({"max_steps": 3}, 0.9, "aab"),
        ({"max_steps": 2}, 0.01, "ab"),
        ({"max_steps": 1}, 0.5, "b"),
        ({"minutes": 4}, 0.5, "aabb"),
        ({"minutes": 0.01}, 0.5, "ab"),
    ],
)
def test_any_budget_reaches_the_last_phase(budget, until, phases):
    assert run(TrainingSettings(**budget), until)[0] == phases


def test_patience_ends_each_phase_and_only_the_last_has_the_model():
    perplexities = [90, 10, 10, 50, 40, 45]
    assert run(TrainingSettings(patience=1), perplexities=perplexities) == ("aabbb", 4)
    assert run(TrainingSettings(patience=1), perplexities=perplexities, keeps_last=True) == ("aabbb", 5)
