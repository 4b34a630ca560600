"""One look at a model, before training or after it. Each part is a single small batch, and needs no judge."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from importlib.resources import files
from typing import NamedTuple

import torch

from bodeb.corpus import Context
from bodeb.engines.protocol import Generated, Sampling, TooLongError
from bodeb.jobs.account.facts import Fact
from bodeb.models.line import Line
from bodeb.replying.decoder import Decoder
from bodeb.replying.prompting import Prompt
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings
from bodeb.scoring.metrics.answers import answer_given
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words

_EXAMPLES = tomllib.loads((files("bodeb.jobs.account") / "examples.toml").read_text(encoding="utf-8"))
FACTS = len(_EXAMPLES["facts"])
SAMPLES = 8
COPIED_WORDS = 6
_LIKELIEST = 200
LONGEST_REPLY = 48


class Questions(NamedTuple):
    held_out: list[Context]
    facts: list[Fact]
    trained_on: list[Context]


@dataclass
class Look:
    """A part is None if it does not apply to the model."""

    replies: list[str] | None = None
    copied: float | None = None
    """The share of replies to training contexts that repeat `COPIED_WORDS` words in a row of the line that followed."""
    prose_perplexity: float | None = None
    facts_right: int | None = None
    variety: float | None = None
    """The different right answers that `SAMPLES` samples are expected to hold."""
    replies_on_facts: list[str] | None = None


class _Looker:
    def __init__(self, model: Replier) -> None:
        self._model, self.engine = model, model.local("An account")

    def _greedy(self, prompts: list[Prompt], longest: int) -> list[Generated]:
        settings = DecodingSettings(max_new_tokens=longest, confidence=False)
        replies = self._model.answered(prompts, settings, Decoder("plain", Sampling()))
        return [Generated() if isinstance(each, TooLongError) else each for each in replies]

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
            first, *rest = self.engine.renderer.encode_raw(text)[: self.engine.window]
            logits = self.engine.scheduler.runner.read([Line([first], 0, 0.0, len(rest), rest)])[0]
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


def look_at(model: Replier, questions: Questions) -> Look:
    look, looker, shown = Look(), _Looker(model), len(questions.held_out)
    replies = looker.replies(
        [*questions.held_out, *(fact.context for fact in questions.facts)], LONGEST_REPLY
    )
    look.replies, look.replies_on_facts = replies[:shown], replies[shown:]
    if not looker.engine.scheduler.baseline:
        look.prose_perplexity = looker.prose_perplexity()
    if questions.trained_on:
        look.copied = looker.copied(questions.trained_on)
    if looker.engine.renderer.style == "chat":
        look.facts_right = looker.facts_right()
        look.variety = looker.variety()
    return look
