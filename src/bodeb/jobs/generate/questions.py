"""What a run is to answer, and the rows that its replies become."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from random import Random
from typing import Any

from bodeb.corpus import Context
from bodeb.corpus.prompts import Asked
from bodeb.engines.protocol import Generated, Uncertainty
from bodeb.jobs.generate.rows import Columns
from bodeb.replying.replier import Replier
from bodeb.support.errors import BodebError

_MEASURES = ("confidence", "abstained", "repeat", "decoder", "finish_reason", "dropped_turns")
_OWN_COLUMNS = {"prompt", "response", "system", "context", "draw", *_MEASURES, "prompt_id", "lines", "run"}
_OWN_COLUMNS |= {"logprob", "logprobs", "uncertainty", "context_uncertainty", "tokens"}


@dataclass(frozen=True)
class Question:
    turns: Sequence[str]
    system: str | None
    columns: Columns
    """Those that each of its rows has."""


def of_prompts(prompts: Sequence[Asked], system: str | None) -> list[Question]:
    """All have the same columns, as a table needs. `system` overrules each one's own."""
    carried = dict.fromkeys(name for each in prompts for name in each.carried)
    renamed = {name: f"input_{name}" if name in _OWN_COLUMNS else name for name in carried}
    for name in (new for old, new in renamed.items() if new != old and new in carried):
        raise BodebError(f"the prompts have columns {name} and {name.removeprefix('input_')}. Rename one.")
    has_system = bool(system) or (system is None and any(each.system for each in prompts))
    has_history = any(len(each.turns) > 1 for each in prompts)

    def question(asked: Asked) -> Question:
        own = asked.system if system is None else system
        columns: Columns = {"prompt": asked.turns[-1], "response": None}
        columns |= ({"system": own} if has_system else {}) | ({"context": asked.turns} if has_history else {})
        return Question(
            asked.turns, own, columns | {new: asked.carried.get(old) for old, new in renamed.items()}
        )

    return list(map(question, prompts))


def sampled(prompts: list[Asked], limit: int | None) -> list[Asked]:
    """In their order, and the same for every model and seed."""
    if not limit:
        return prompts
    shuffled = sorted(range(len(prompts)), key=lambda at: Random(at).random())
    return [prompts[at] for at in sorted(shuffled[:limit])]


def of_contexts(
    contexts: Sequence[Context], system: str | None, replier: Replier, is_table: bool = False
) -> list[Question]:
    """`system` overrules each one's own, and that the model's."""
    asked = [
        Asked(
            tuple(each.turns),
            replier.persona((each.system or None) if system is None else system),
            {"reference": each.answers or each.reference, "dialogue_id": each.dialogue_id},
        )
        for each in contexts
    ]
    if is_table:
        return of_prompts(asked, None)

    def question(each: Asked) -> Question:
        persona = {"system": each.system} if each.system else {}
        return Question(
            each.turns, each.system, {"context": each.turns, "response": None} | each.carried | persona
        )

    return list(map(question, asked))


def digest(questions: Sequence[Question]) -> str:
    found = hashlib.sha256()
    for each in questions:
        found.update(json.dumps([each.turns, each.system, each.columns], default=str).encode())
    return found.hexdigest()


def measures(reply: Generated, *, with_logprobs: bool, with_uncertainty: bool) -> Columns:
    row: Columns = {name: getattr(reply, name) for name in _MEASURES}
    if with_logprobs:
        tokens = [token for token in reply.tokens if token.logprob is not None]
        row["logprob"] = sum(token.logprob or 0.0 for token in tokens) if tokens else None
        row["logprobs"] = [
            {"text": t.text, "logprob": t.logprob, "top_logprobs": t.top_logprobs} for t in tokens
        ]
    if with_uncertainty:
        row["uncertainty"], row["context_uncertainty"] = (
            _rounded(reply.uncertainty),
            _rounded(reply.context_uncertainty),
        )
        row["tokens"] = [
            {"text": token.text, **(_rounded(token.uncertainty) or {})} for token in reply.tokens
        ]
    return row


def _rounded(measured: Uncertainty | None) -> dict[str, Any] | None:
    return {name: round(nats, 6) for name, nats in asdict(measured).items()} if measured else None
