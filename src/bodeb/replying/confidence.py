"""The chance that a reply is right: a logistic regression on what was seen while it was written, with no further pass.

Doubt about wording is not doubt about the answer. So the answer is taken to be the reply's first few content words
that the question does not hold. Where many answers are right, none of them is likely, and theirs is not counted.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bodeb.engine.choices import Words, content_spans
from bodeb.engine.profile import Profile
from bodeb.engine.request import Doubt, Row
from bodeb.models.rendering import Renderer

_ANSWER_WORDS = 4
_LEAST_LOG_P = -15.0
_WORDS_OF_A_PASSAGE = 25


class ReplySignals(NamedTuple):
    """A stored fit names these, so each keeps its meaning. A new one gets a new name."""

    bias: float = 1.0
    answer_log_p: float = 0.0
    entropy: float = 0.0
    """The mean over the reply's tokens."""
    log_length: float = 0.0
    restates: float = 0.0
    """1 if the reply has no content word beyond the question's."""
    repeats: float = 0.0
    """The share of the answer that the bot's earlier turns hold."""
    supported: float = 0.0
    unsupported: float = 0.0
    """If the context has a passage, such as a FAQ: the shares of the answer that it holds, and that it lacks."""
    is_open: float = 0.0
    open_entropy: float = 0.0
    """For a question with many right answers, these stand in for the first three after the bias."""


UNFITTED = ReplySignals(1.79, 0.24, -0.9, -0.47, -1.89, -1.1, 1.27, -0.11, -0.15, -0.89)
"""From `benchmarks/confidence.py defaults`, on validation questions."""


class ContextWords:
    """What a context's words say of any reply to it. A passage may stand before the question, as a paragraph."""

    def __init__(
        self, turns: Sequence[str], system: str | None, renderer: Renderer, profile: Profile, limit: int
    ) -> None:
        def ids(*texts: str) -> list[int]:
            return renderer.encode(" ".join(texts)[-8 * limit :])

        passage, _, question = turns[-1].strip().rpartition("\n\n")
        heard = [ids(text) for text in (system or "", passage, *turns[-3::-2])]
        self.question, self.said = (
            Words(each, profile, shortest=3) for each in (ids(question), ids(*turns[-2::-2]))
        )
        has_passage = any(len(content_spans(each, profile)) >= _WORDS_OF_A_PASSAGE for each in heard)
        self.passage = Words(ids(system or "", *turns[::-2]), profile, shortest=3) if has_passage else None


def signals_of(row: Row, shown: int, asked: ContextWords, profile: Profile) -> ReplySignals:
    """Of the row's first `shown` tokens."""
    doubts: list[Doubt] = row.doubts[: shown + (shown == len(row.tokens))]
    words = content_spans(row.tokens[: min(shown, len(doubts))], profile)
    new = [(word, span) for word, span in words if word not in asked.question]
    answer = new[:_ANSWER_WORDS]
    entropy = statistics.fmean(each.entropy for each in doubts)

    def share_in(text: Words) -> float:
        return sum(word in text for word, _ in new) / max(len(new), 1)

    common = ReplySignals(restates=float(bool(words) and not new), repeats=share_in(asked.said))
    if asked.passage:
        common = common._replace(
            supported=share_in(asked.passage), unsupported=bool(new) - share_in(asked.passage)
        )
    elif row.is_open:
        return common._replace(is_open=1.0, open_entropy=entropy)
    # A reply such as "Yes, it is" has no content word, and its answer is its start.
    places = [at for _, span in answer for at in span] or range(min(len(doubts), _ANSWER_WORDS))
    log_p = max(sum(doubts[at].log_p for at in places), _LEAST_LOG_P)
    return common._replace(answer_log_p=log_p, entropy=entropy, log_length=math.log(len(doubts)))


def chance(signals: ReplySignals, weights: Mapping[str, float] | None) -> float:
    """Rounded, so that a reply's figure does not depend on the batch that it was in."""
    known = UNFITTED._asdict() if weights is None else weights
    log_odds = sum(value * known.get(name, 0.0) for name, value in signals._asdict().items())
    return round(0.5 + math.tanh(log_odds / 2) / 2, 3)
