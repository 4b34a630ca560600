"""How likely the model finds replies that it is given: at the posterior mean, with the token that ends each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from bodeb.corpus import Corpus
from bodeb.models.protocol import Line
from bodeb.models.rendering import Conversation
from bodeb.models.windows import windows
from bodeb.replying.messages import Prompt, Token
from bodeb.replying.replier import Replier
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log, progress_bar
from bodeb.training.tokens import conversations_of

_LONGEST_WINDOW = 4096
"""A window's logits are all held at once."""


@dataclass(frozen=True)
class Likelihood:
    logprob: float
    """In nats, of the whole reply."""
    perplexity: float
    tokens: tuple[Token, ...]
    """The last is the one that ends the reply, and has no text."""


@torch.inference_mode()
def _scored(replier: Replier, conversation: Conversation) -> list[tuple[int, float]]:
    """Each scored token, with its log-probability. Where two tokens can end a turn, they count as one."""
    (rendered,), ends = replier.renderer.render([conversation]), sorted(replier.renderer.separators)
    found: list[tuple[int, float]] = []
    for ids, scored in windows(rendered, min(replier.context_limit, _LONGEST_WINDOW)):
        first = int(np.flatnonzero(scored)[0])
        line = Line(ids[:first].tolist(), 0, 0.0, len(ids) - first, ids[first:].tolist())
        log_p = replier.scheduler.runner.read([line])[0][scored[first:].tolist()].float().log_softmax(1)
        log_p[:, ends] = log_p[:, ends].logsumexp(1, keepdim=True)
        tokens = ids[scored].tolist()
        found += zip(tokens, log_p[range(len(tokens)), tokens].tolist(), strict=True)
    return found


def score_reply(replier: Replier, prompt: Prompt, reply: str) -> Likelihood:
    if prompt.begun or not isinstance(reply, str):
        raise BodebError("`score` takes a context that ends with the user's turn, and one reply as a string.")
    whole = Conversation([*prompt.turns, reply], replier.persona(prompt.system), (len(prompt.turns),))
    ids, values = zip(*_scored(replier, whole), strict=True)
    tokens = tuple(map(Token, [*replier.renderer.pieces(ids[:-1]), ""], values))
    return Likelihood(sum(values), math.exp(-sum(values) / len(values)), tokens)


def _conversations(replier: Replier, corpus: Corpus, split: str, limit: int | None) -> Iterator[Conversation]:
    """Whole dialogues where possible, so that a history is read once. A baseline reads one reply at a time."""
    contexts = corpus.contexts(split, limit)  # which also says what is wrong with a split
    if limit or replier.scheduler.baseline or split not in corpus.splits:
        for each in contexts:
            persona = replier.persona(each.system or None)
            yield Conversation([*each.turns, each.reference], persona, (len(each.turns),))
    else:
        for dialogue in corpus.dialogues(split):
            yield from conversations_of(dialogue, replier.renderer, replier.card.system)


def corpus_perplexity(replier: Replier, corpus: Corpus, split: str | None, limit: int | None) -> float:
    split = split or corpus.unseen_by(replier.card.corpus_fingerprint)
    conversations = list(_conversations(replier, corpus, split, limit))
    corpus.warn_of_leaks(split)
    with progress_bar() as bar:
        values = [
            value
            for conversation in bar.track(conversations, description="Scoring")
            for _, value in _scored(replier, conversation)
        ]
    known = [value for value in values if value > -math.inf]
    if unknown := len(values) - len(known):
        log.warning(
            f"{unknown:,} of {len(values):,} words are not in this model's vocabulary, and are left out."
        )
    return math.exp(-math.fsum(known) / len(known))
