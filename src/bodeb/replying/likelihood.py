"""How likely the model finds replies that it is given: at the posterior mean, with the token that ends each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from bodeb.corpus import Corpus
from bodeb.engines.local.engine import LocalEngine
from bodeb.engines.protocol import Token
from bodeb.models.held_out import held_out
from bodeb.models.line import Line
from bodeb.models.rendering import Conversation
from bodeb.models.windows import windows, without_unfit_replies
from bodeb.replying.prompting import Prompt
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
def _scored(engine: LocalEngine, conversation: Conversation) -> tuple[list[tuple[int, float]], int]:
    """Each scored token, with its log-probability. Where two tokens can end a turn, they count as one.

    Also how many replies were skipped, as their system prompt and last message do not fit.
    """
    (rendered,), ends = engine.renderer.render([conversation]), sorted(engine.renderer.separators)
    found: list[tuple[int, float]] = []
    limit = min(engine.window, int(rendered.scored.argmax()) + _LONGEST_WINDOW)
    rendered, skipped = without_unfit_replies(rendered, limit)
    for ids, scored in windows(rendered, limit):
        first = int(np.flatnonzero(scored)[0])
        line = Line(ids[:first].tolist(), 0, 0.0, len(ids) - first, ids[first:].tolist())
        log_p = engine.scheduler.runner.read([line])[0][scored[first:].tolist()].float().log_softmax(1)
        log_p[:, ends] = log_p[:, ends].logsumexp(1, keepdim=True)
        tokens = ids[scored].tolist()
        found += zip(tokens, log_p[range(len(tokens)), tokens].tolist(), strict=True)
    return found, skipped


def score_reply(replier: Replier, prompt: Prompt, reply: str) -> Likelihood:
    if prompt.begun or not isinstance(reply, str):
        raise BodebError("`score` takes a context that ends with the user's turn, and one reply as a string.")
    engine = replier.local("score")
    system = replier.persona(prompt.system)
    engine.encode(replace(prompt, system=system, most_tokens=1))  # which refuses what a window would cut
    whole = Conversation([*prompt.turns, reply], system, (len(prompt.turns),))
    ids, values = zip(*_scored(engine, whole)[0], strict=True)
    tokens = tuple(map(Token, [*engine.renderer.pieces(ids[:-1]), ""], values))
    return Likelihood(sum(values), math.exp(-sum(values) / len(values)), tokens)


def _conversations(replier: Replier, corpus: Corpus, split: str, limit: int | None) -> Iterator[Conversation]:
    """Whole dialogues where possible, so that a history is read once. A baseline reads one reply at a time."""
    engine = replier.local("perplexity")
    contexts = corpus.contexts(split, limit)  # which also says what is wrong with a split
    if limit or engine.scheduler.baseline or split not in corpus.splits:
        for each in contexts:
            persona = replier.persona(each.system or None)
            yield Conversation([*each.turns, each.reference], persona, (len(each.turns),))
    else:
        for dialogue in corpus.dialogues(split):
            yield from conversations_of(dialogue, engine.renderer, replier.card.system)


def corpus_perplexity(replier: Replier, corpus: Corpus, split: str | None, limit: int | None) -> float:
    corpus, split = held_out(corpus, replier.folder, split)
    engine, conversations = replier.local("perplexity"), list(_conversations(replier, corpus, split, limit))
    with progress_bar() as bar:
        found = [_scored(engine, each) for each in bar.track(conversations, description="Scoring")]
    values = [value for tokens, _ in found for _, value in tokens]
    if skipped := sum(count for _, count in found):
        fault = f"{skipped:,} replies are skipped, as the system prompt and the last message do not fit the window"
        if not values:
            raise BodebError(f"all {fault}. Shorten them, or raise --context-limit.")
        log.warning(f"{fault}.")
    known = [value for value in values if value > -math.inf]
    if unknown := len(values) - len(known):
        log.warning(
            f"{unknown:,} of {len(values):,} words are not in this model's vocabulary, and are left out."
        )
    return math.exp(-math.fsum(known) / len(known))
