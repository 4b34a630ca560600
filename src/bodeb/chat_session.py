"""A conversation with a model: its history, and other replies to the same message."""

from collections.abc import Iterator
from itertools import count

from bodeb.decoding.settings import DecodingSettings
from bodeb.dialogue_model import Model, Prompt, generate_in_order, stream_text
from bodeb.errors import BodebError

_TRIES_AT_ONCE = 4
# Small weight noise often leaves a greedy reply as it was. These follow if it does.
_FALLBACK_TEMPERATURES = (0.7, 1.0)


class ChatSession:
    def __init__(self, model: Model, settings: DecodingSettings, system: str | None) -> None:
        self._model, self._settings, self._system = model, settings, system
        self._draws = count()
        self._offered: set[str] = set()
        self.turns: list[str] = []

    def reset(self) -> None:
        self.turns = []

    def say(self, message: str) -> Iterator[str]:
        """The reply in pieces. The history grows only if all of it is read."""
        turns, reply = [*self.turns, message], ""
        for piece in stream_text(self._model, Prompt(turns, self._system, next(self._draws)), self._settings):
            reply += piece
            yield piece
        self.turns, self._offered = [*turns, reply], {reply}

    def again(self) -> str:
        """Replace the last reply with one that has not been offered yet."""
        if not self.turns:
            raise BodebError("There is no reply to replace yet. Say something first.")
        warmer = [t for t in _FALLBACK_TEMPERATURES if t > self._settings.sampling_temperature]
        for settings in (
            self._settings,
            *(self._settings.model_copy(update={"temperature": t}) for t in warmer),
        ):
            prompts = [
                Prompt(self.turns[:-1], self._system, next(self._draws)) for _ in range(_TRIES_AT_ONCE)
            ]
            for generated in generate_in_order(self._model, prompts, settings):
                if generated.text not in self._offered:
                    self._offered.add(generated.text)
                    self.turns[-1] = generated.text
                    return generated.text
        raise BodebError(
            "The model keeps to the replies it has given. Try other words, or a higher --temperature."
        )
