"""An engine whose replies are a function of what it is asked, so that a test knows every row."""

import pytest

from bodeb.engines.protocol import Abilities, Draft, EngineError, Generated
from bodeb.models.folder import ModelCard
from bodeb.replying.model import Model
from bodeb.replying.replier import Replier


class ScriptedEngine:
    """It follows no instructions, so it is asked for samples alone, each under a number of its own."""

    def __init__(self, script, lasts):
        self.abilities = Abilities("a script", "scripted", None, 4, follows_instructions=False)
        self._script, self._lasts, self._steps, self._drafts = script, lasts, 0, []

    @property
    def load(self):
        return min(len(self._drafts), 4), max(len(self._drafts) - 4, 0)

    def submit(self, continuation):
        self._drafts.append(Draft(continuation))
        return self._drafts[-1]

    def step(self):
        """Of each two, the later finishes first."""
        self._steps += 1
        draft = self._drafts.pop(min(self._steps % 2, len(self._drafts) - 1))
        if self._steps > self._lasts:
            draft.error = EngineError("the engine has died.")
        else:
            draft.reply = Generated(self._script(draft.asked), "stop")
        return [draft]

    def cancel(self, draft):
        self._drafts = [each for each in self._drafts if each is not draft]

    def close(self):
        self._drafts = []


@pytest.fixture
def scripted(tmp_path):
    """Makes a `Model` from a function of a `Continuation`. Its engine dies after `lasts` replies."""
    card = ModelCard(method="finetune", base="scripted", rendering="chat", context_limit=2)
    return lambda script, lasts=float("inf"): Model(
        Replier(ScriptedEngine(script, lasts), card, tmp_path / "home")
    )
