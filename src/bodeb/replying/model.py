"""The public face of a loaded model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bodeb.engine.settings import DecodingSettings
from bodeb.replying.messages import Generated, Prompt
from bodeb.replying.replier import Replier
from bodeb.support.errors import BodebError

Turns = str | Sequence[str]


class Model:
    """Made by `bodeb.load`. `settings` are the decoding flags of `bodeb generate`, such as `seed` and `variety`.

    A context is the user's message, or all turns so far, oldest first. It is for one thread.
    """

    def __init__(self, replier: Replier) -> None:
        self._replier = replier

    def reply(self, context: Turns, *, system: str | None = None, **settings: Any) -> str:
        return self.replies([context], system=system, **settings)[0]

    def replies(self, contexts: Iterable[Turns], *, system: str | None = None, **settings: Any) -> list[str]:
        """A reply to each context, computed in batches."""
        if isinstance(contexts, str):
            raise BodebError("`replies` takes a list of contexts. For one, call `reply`.")
        prompts = [Prompt(_checked(context), system) for context in contexts]
        return [each.text for each in self._replier.generate(prompts, DecodingSettings(**settings))]

    def answers(
        self, context: Turns, draws: int = 1, *, system: str | None = None, **settings: Any
    ) -> list[Generated]:
        """`draws` replies to one context, each with its tokens and how unsure the model is of them."""
        prompts = [Prompt(_checked(context), system, range(draws))] if draws > 0 else []
        return list(self._replier.generate(prompts, DecodingSettings(**{"uncertainty": True, **settings})))

    def stream(self, context: Turns, *, system: str | None = None, **settings: Any) -> Iterator[str]:
        """The same text as `reply`, in pieces as it is written."""
        return self._replier.stream(Prompt(_checked(context), system), DecodingSettings(**settings))


def _checked(context: Turns) -> list[str]:
    turns = [context] if isinstance(context, str) else list(context)
    if not turns or not all(isinstance(turn, str) for turn in turns):
        raise BodebError(
            "a context is a string, or a list of one or more strings with the oldest turn first."
        )
    return turns


def replier_of(model: Model) -> Replier:
    return model._replier  # noqa: SLF001
