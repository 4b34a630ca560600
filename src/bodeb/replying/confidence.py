"""The chance that a reply is right: a logistic regression on its text and its likeliest tokens, with no further pass.

Doubt about wording is not doubt about the answer. So the answer is taken to be the reply's first few content words
that the question does not hold. Where many replies are right, none of them is likely, and theirs is not counted.
"""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from bodeb.engines.protocol import Generated, Token
from bodeb.variety.kinds import Kind, chances, has_passage, is_a_faq
from bodeb.variety.words import content_words, stems

ALTERNATIVES = 5
"""The likeliest tokens that it reads at each step. Every engine that gives any gives so many."""
_ANSWER_WORDS, _TOKENS_READ, _WORDS_MATCHED = 4, 32, 5
_SURELY_A_REQUEST = 0.75
_LEAST_LOG_P = -15.0
_FACT_ENDS = re.compile(r"(?<=[.!。])\s+|(?<![?？:\s])\s*\n")
"""A question, or a heading, stays with the line that follows it."""
_NO_FACT = stems("yes no Q")
NO_CLAIM = 0.98
"""The confidence in small talk, or in a text that was freely composed."""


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
    """For a message with many right replies, these stand in for the first three after the bias."""
    rivalled: float = 0.0
    """The most that other answers had, at any of the answer's tokens, of what it and they had together."""
    is_faq: float = 0.0
    located: float = 0.0
    matched: float = 0.0
    faq_supported: float = 0.0
    quotes_figures: float = 0.0
    """With a FAQ as the system prompt, the reply is held to its closest item, since an invention is put together
    from several: the share of the reply's words that the item holds, and their number with the question's, as a share
    of five. The last is 1 if the reply has figures, and all are that item's."""
    is_no_claim: float = 0.0


UNFITTED = ReplySignals(
    bias=1.96,
    answer_log_p=0.24,
    entropy=-0.85,
    log_length=-0.37,
    restates=-2.2,
    repeats=-0.71,
    supported=1.27,
    unsupported=0.64,
    is_open=0.65,
    open_entropy=-0.73,
    rivalled=-2.07,
    is_faq=-3.48,
    located=1.08,
    matched=2.83,
    faq_supported=1.28,
    quotes_figures=1.26,
)
"""From `benchmarks/confidence.py defaults`, on validation questions."""


class ContextWords:
    """What a context's words say of any reply to it. A passage may stand before the question, as a paragraph."""

    def __init__(self, turns: Sequence[str], system: str | None, kind: Kind) -> None:
        question = turns[-1].strip().rpartition("\n\n")[2]
        self.question, self.said, self.kind = stems(question), stems(*turns[-2::-2]), kind
        is_given = has_passage(turns[-1], [system or "", *turns[-3::-2]])
        self.passage = stems(system, *turns[::-2]) if is_given else None
        self.facts = list(map(stems, _FACT_ENDS.split(system or ""))) if is_a_faq(system) else []
        is_a_statement = bool(self.facts) and not re.search("[?？]", question)
        self.is_a_remark = is_a_statement and chances(question)["exact"] < _SURELY_A_REQUEST


def _entropy(token: Token) -> float:
    """What the likeliest leave is taken to lie on tokens that are each a quarter as likely as the last of them."""
    log_p = sorted((value for _, value in token.alternatives), reverse=True)[:ALTERNATIVES] or [
        token.logprob or 0.0
    ]
    rest = max(1 - math.fsum(map(math.exp, log_p)), 0)
    return -math.fsum(math.exp(value) * value for value in log_p) - rest * max(
        log_p[-1] - math.log(4), _LEAST_LOG_P
    )


def _rivalled(token: Token, question: frozenset[str]) -> float:
    """Another spelling or case of the same word is no rival, nor is a word that only leads up to an answer."""
    word, own, others = token.text.strip().casefold(), 0.0, 0.0
    for text, log_p in token.top_logprobs[:ALTERNATIVES]:
        if (text := text.strip().casefold()) and (text.startswith(word) or word.startswith(text)):
            own += math.exp(log_p)
        elif stems(text) - question or text in ("yes", "no"):
            others += math.exp(log_p)
    return others and others / (others + max(own, math.exp(token.logprob or 0.0)))


def _against_the_faq(said: set[str], asked: ContextWords) -> dict[str, float]:
    added, both = said - asked.question, said | asked.question
    claimed = said if added else both  # `Yes, we do` claims what the question says
    item = max(asked.facts, key=lambda item: 2 * len(item & added) + len(item & both))
    located, figures = (
        len(claimed & item) / max(len(claimed), 1),
        {stem for stem in added if stem[0].isdigit()},
    )
    return {
        "is_faq": 1.0,
        "located": located,
        "matched": min(len(item & both) / _WORDS_MATCHED, 1),
        "faq_supported": len(added & (asked.passage or set())) / len(added) if added else located,
        "quotes_figures": float(bool(figures) and figures <= item),
    }


def signals_of(reply: Generated, asked: ContextWords) -> ReplySignals | None:
    """None if the engine gave no probabilities."""
    tokens = reply.tokens[:_TOKENS_READ]
    if not (known := [token for token in tokens if token.logprob is not None]):
        return None
    ends = list(accumulate(len(token.text) for token in tokens))
    words = list(content_words("".join(token.text for token in tokens)))
    new = [word for word in words if word.stem not in asked.question]
    entropy = statistics.fmean(map(_entropy, known))

    def share_in(text: frozenset[str]) -> float:
        return sum(word.stem in text for word in new) / max(len(new), 1)

    is_chat = asked.is_a_remark and not re.search(r"\d", reply.text)
    if asked.kind != "exact" or is_chat:
        return ReplySignals(
            is_open=1.0, open_entropy=entropy, is_no_claim=float(is_chat or asked.kind != "pick")
        )
    common = ReplySignals(restates=float(bool(words) and not new), repeats=share_in(asked.said))
    if asked.passage:
        supported = share_in(asked.passage)
        common = common._replace(supported=supported, unsupported=bool(new) - supported)
    answer = [
        token
        for token, end in zip(tokens, ends, strict=True)
        if any(word.start < end and end - len(token.text) < word.end for word in new[:_ANSWER_WORDS])
    ]
    # A reply such as "Yes, it is" has no content word, and its answer is its start.
    log_p = max(sum(token.logprob or 0.0 for token in answer or known[:_ANSWER_WORDS]), _LEAST_LOG_P)
    rivalled = max(_rivalled(token, asked.question) for token in answer or known[:1])
    if asked.facts:
        common = common._replace(**_against_the_faq({word.stem for word in words} - _NO_FACT, asked))
    return common._replace(
        rivalled=rivalled, answer_log_p=log_p, entropy=entropy, log_length=math.log(len(tokens) + 1)
    )


def chance(signals: ReplySignals, weights: Mapping[str, float] | None) -> float:
    """Rounded, so that a reply's figure does not depend on the batch that it was in.

    A fit is on questions with answers, so it says nothing of a free choice.
    """
    if signals.is_no_claim:
        return NO_CLAIM
    known = UNFITTED._asdict() if weights is None or signals.is_open else weights
    log_odds = sum(value * known.get(name, 0.0) for name, value in signals._asdict().items())
    return round(0.5 + math.tanh(log_odds / 2) / 2, 3)
