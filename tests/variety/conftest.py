"""A chat model whose every reply is scripted, so that a test knows what each plan holds."""

import math
import re
from dataclasses import replace

import pytest

from bodeb.engines.protocol import Abilities, Draft, Generated, Token
from bodeb.engines.stops import apply_stops
from bodeb.models.folder import ModelCard
from bodeb.replying.model import Model
from bodeb.replying.replier import Replier


class ChatEngine:
    """Each draft grows by a word a step. In a script's text, `a|b|c` is the word a, with b and c as runners-up.
    One that ends in `…` was cut off."""

    def __init__(self, script, opens):
        self.abilities = Abilities("a script", "scripted", None, 8, continues_openings=opens)
        self._script, self._drafts, self.asked, self.steps = script, {}, [], 0

    @property
    def load(self):
        return len(self._drafts), 0

    def submit(self, continuation):
        self.asked.append(continuation)
        tokens = []
        for space, word in re.findall(r"(\s*)(\S+)", self._script(continuation)):
            others = [
                (f"{space}{each}".encode(), math.log(0.4 / n)) for n, each in enumerate(word.split("|"), 1)
            ]
            tokens.append(Token(others[0][0].decode(), others[0][1], tuple(others)))
        self._drafts[draft := Draft(continuation)] = tokens
        return draft

    def step(self):
        self.steps += 1
        changed = list(self._drafts)
        for draft, tokens in list(self._drafts.items()):
            said = tuple(tokens[: len(draft.reply.tokens) + 1])
            text = "".join(each.text for each in tokens)
            whole = Generated(text, "length" if text.endswith("…") else "stop", tuple(tokens))
            part = replace(whole, text="".join(each.text for each in said), tokens=said, finish_reason=None)
            draft.reply = part if len(said) < len(tokens) else apply_stops(whole, draft.asked.stops)
            if draft.is_over:
                del self._drafts[draft]
        return changed

    def cancel(self, draft):
        self._drafts.pop(draft, None)


@pytest.fixture
def chat_model(tmp_path):
    """From a function of a `Continuation`, to a `Model` and its engine."""

    def make(script, opens=True):
        card = ModelCard(method="finetune", base="scripted", rendering="chat", context_limit=2)
        return Model(Replier(engine := ChatEngine(script, opens), card, tmp_path / "home")), engine

    return make
