"""One look at a model, before training or after it. Each part is a single small batch, and needs no judge."""

import math
import time
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from importlib.resources import files

import torch

from bodeb.corpus import Context
from bodeb.engine.decoder import GREEDY
from bodeb.engine.settings import DecodingSettings
from bodeb.models.protocol import Line
from bodeb.replying.messages import Generated, Prompt
from bodeb.replying.replier import Replier
from bodeb.scoring.metrics.answers import answer_given
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words

_EXAMPLES = tomllib.loads((files("bodeb.replying.account") / "examples.toml").read_text(encoding="utf-8"))
FACTS = len(_EXAMPLES["facts"])
SAMPLES = 8
COPIED_WORDS = 6
_LIKELIEST = 200


@dataclass
class Look:
    """A part is None if there was no time for it, or if it does not apply to the model."""

    replies: list[str] | None = None
    copied: float | None = None
    """The share of replies to training contexts that repeat `COPIED_WORDS` words in a row of the line that followed."""
    prose_perplexity: float | None = None
    facts_right: int | None = None
    variety: float | None = None
    """The different right answers that `SAMPLES` samples are expected to hold."""
    ran_out_of_time: bool = False


class _OutOfTimeError(Exception):
    pass


class _Looker:
    def __init__(self, model: Replier, deadline: float) -> None:
        self._model, self._deadline = model, deadline

    def _check_the_clock(self) -> None:
        if time.monotonic() > self._deadline:
            raise _OutOfTimeError

    def _greedy(self, prompts: list[Prompt], longest: int) -> list[Generated]:
        settings = DecodingSettings(max_new_tokens=longest, confidence=False)
        tickets = [self._model.submit(prompt, settings, GREEDY) for prompt in prompts]
        try:
            while self._model.tickets:
                self._check_the_clock()
                self._model.step()
        finally:
            for ticket in tickets:
                self._model.cancel(ticket)
        if error := next((ticket.error for ticket in tickets if ticket.error), None):
            raise error
        return [ticket.replies[0] for ticket in tickets]

    def replies(self, contexts: Sequence[Context], longest: int) -> list[str]:
        prompts = [Prompt(each.turns, each.system or None) for each in contexts]
        return [reply.text for reply in self._greedy(prompts, longest)]

    def copied(self, trained_on: Sequence[Context]) -> float:
        pairs = zip(self.replies(trained_on, 16), trained_on, strict=True)
        return sum(_repeats(reply, context) for reply, context in pairs) / len(trained_on)

    @torch.inference_mode()
    def prose_perplexity(self) -> float:
        log_p = []
        for text in _EXAMPLES["prose"]:
            self._check_the_clock()
            first, *rest = self._model.renderer.encode_raw(text)[: self._model.context_limit]
            logits = self._model.scheduler.runner.read([Line([first], 0, 0.0, len(rest), rest)])[0]
            log_p.append(logits.float().log_softmax(1)[range(len(rest)), rest])
        return math.exp(-float(torch.cat(log_p).mean()))

    def facts_right(self) -> int:
        facts = _EXAMPLES["facts"]
        replies = self._greedy([Prompt([question], "") for question in facts], 16)
        return sum(
            bool(answer_given(Reply((question,), reply.text, tuple(answers))))
            for (question, answers), reply in zip(facts.items(), replies, strict=True)
        )

    def variety(self) -> float:
        """From the probabilities themselves, since a few samples would be too noisy to compare."""
        choices, expected = _EXAMPLES["choices"], 0.0
        prompts = [
            Prompt([each["question"]], "", begun=each["begun"], logprobs=_LIKELIEST) for each in choices
        ]
        for each, reply in zip(choices, self._greedy(prompts, 1), strict=True):
            p = {text: math.exp(value) for token in reply.tokens for text, value in token.top_logprobs}
            expected += sum(1 - (1 - p.get(f" {answer}", 0)) ** SAMPLES for answer in each["answers"].split())
        return expected / len(choices)


def _repeats(reply: str, context: Context) -> bool:
    """A run of words that the context supplies is a quotation, and no sign of memory."""
    said, line = words(reply), words(context.reference)
    start, _, size = SequenceMatcher(None, said, line, autojunk=False).find_longest_match()
    return size >= COPIED_WORDS and " ".join(said[start : start + size]) not in " ".join(
        words(" ".join(context.turns))
    )


def look_at(model: Replier, shown: Sequence[Context], trained_on: Sequence[Context], deadline: float) -> Look:
    look, looker = Look(), _Looker(model, deadline)
    try:
        look.replies = looker.replies(shown, 40)
        if not model.scheduler.baseline:
            look.prose_perplexity = looker.prose_perplexity()
        if trained_on:
            look.copied = looker.copied(trained_on)
        if model.renderer.style == "chat":
            look.facts_right = looker.facts_right()
            look.variety = looker.variety()
    except _OutOfTimeError:
        look.ran_out_of_time = True
    return look
