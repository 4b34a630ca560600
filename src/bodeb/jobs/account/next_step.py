"""The one command to run after training, given its verdicts."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from bodeb.corpus import Corpus
from bodeb.jobs.account.verdicts import RunVerdict
from bodeb.models.folder import ModelCard


def _training(corpus: Corpus, flags: dict[str, Any]) -> str:
    words = (word for name, value in flags.items() for word in _flag(name, value))
    return shlex.join(["bodeb", "train", corpus.name, *words])


def _flag(name: str, value: Any) -> Iterator[str]:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{'' if value else 'no-'}{name}"
    else:
        for each in value if isinstance(value, list | tuple) else [value]:
            yield from (f"--{name}", f"{each:g}" if isinstance(each, float) else str(each))


def next_step(
    verdicts: Sequence[RunVerdict], card: ModelCard, corpus: Corpus, flags: dict[str, Any]
) -> tuple[str, str]:
    """Its purpose, and the command. `flags` are those that `bodeb train` was given."""
    faults = {verdict.topic for verdict in verdicts if verdict.is_warning}
    chat = shlex.join(["bodeb", "chat", str(flags["out"])])
    if faults & {"Learning", "General ability"}:
        slower = card.settings["learning_rate"] / (10 if "Learning" in faults else 3)
        gently = {"learning_rate": float(f"{slower:.1g}"), "overwrite": True}
        return "Next, train it more gently", _training(corpus, flags | gently)
    if "Facts" in faults and card.rendering == "chat":
        return (
            "Next, write the facts in facts.txt, and put them in its prompt",
            f'{chat} --system "$(cat facts.txt)"',
        )
    budgets = {name: card.settings.get(name) for name in ("max_steps", "minutes", "epochs")}
    if "Plateau" in faults and any(budgets.values()):
        longer = {name: math.ceil(3 * budget) for name, budget in budgets.items() if budget}
        return "Next, train for longer, going on from this model", _training(corpus, flags | longer)
    return "Next, talk to it", chat
