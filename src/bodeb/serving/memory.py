"""What was lately said to each conversation, so that a client's Regenerate gets the next sibling. Never on disk."""

from collections.abc import Sequence

from cachetools import TTLCache

from bodeb.engines.protocol import Generated

_SECONDS, _CHARACTERS, _REPLIES = 600, 4_000_000, 32
_LEAST_SIZE, _CHARACTERS_OF_A_REPLY = 400, 2000


class Memory:
    """For one thread. A conversation is known by a digest of itself and of who sent it."""

    def __init__(self) -> None:
        self._said: TTLCache[int, tuple[str, ...]] = TTLCache(
            _CHARACTERS, _SECONDS, getsizeof=lambda texts: _LEAST_SIZE + sum(map(len, texts))
        )

    def shown(self, conversation: int | None) -> tuple[str, ...]:
        return () if conversation is None else self._said.get(conversation, ())

    def note(self, conversation: int | None, replies: Sequence[Generated]) -> None:
        if conversation is not None:
            new = (
                each.text[:_CHARACTERS_OF_A_REPLY] for each in replies if not (each.abstained or each.repeat)
            )
            self._said[conversation] = (*self.shown(conversation), *new)[-_REPLIES:]
