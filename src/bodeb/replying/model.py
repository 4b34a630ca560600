"""The public face of a loaded model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bodeb.engines.protocol import Generated
from bodeb.replying.prompting import PromptSettings, Turns, prompt_of
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings
from bodeb.support.errors import BodebError
from bodeb.support.settings import grouped

if TYPE_CHECKING:
    from bodeb.replying.likelihood import Likelihood


class Model:
    """Made by `bodeb.load`. `settings` are the decoding flags of `bodeb generate`, such as `seed` and `variety`,
    and `logits_processor`, `stop`, `avoid`, `schema`, `logprobs` and `top_logprobs`.

    A context is the user's message, or all turns so far, oldest first: strings, or messages with a `role` and
    `content`. It is for one thread.
    """

    def __init__(self, replier: Replier) -> None:
        self._replier = replier

    def close(self) -> None:
        """Stop a `llama-server` that was started for this model. That also happens when the model is collected."""
        self._replier.engine.close()

    def reply(self, context: Turns, *, system: str | None = None, **settings: Any) -> str:
        return self.replies([context], system=system, **settings)[0]

    def replies(self, contexts: Iterable[Turns], *, system: str | None = None, **settings: Any) -> list[str]:
        """A reply to each context, computed in batches."""
        contexts = contexts if isinstance(contexts, str) else list(contexts)
        if isinstance(contexts, str) or any(isinstance(each, dict) for each in contexts):
            raise BodebError("`replies` takes a list of contexts. For one, call `reply`.")
        prompting, decoding = _for_text(settings)
        prompts = [prompting.applied_to(prompt_of(context, system)) for context in contexts]
        return [each.text for each in self._replier.generate(prompts, decoding)]

    def answers(
        self, context: Turns, draws: int = 1, *, system: str | None = None, **settings: Any
    ) -> list[Generated]:
        """`draws` replies to one context, each with its confidence, its tokens and whether it is a `repeat`."""
        prompting, decoding = grouped(settings, PromptSettings, DecodingSettings)
        prompt = replace(prompting.applied_to(prompt_of(context, system)), draws=range(draws))
        return list(self._replier.generate([prompt] if draws > 0 else [], decoding))

    def stream(self, context: Turns, *, system: str | None = None, **settings: Any) -> Iterator[str]:
        """The same text as `reply`, in pieces as it is written."""
        prompting, decoding = _for_text(settings)
        return self._replier.stream(prompting.applied_to(prompt_of(context, system)), decoding)

    def score(self, context: Turns, reply: str, *, system: str | None = None) -> "Likelihood":
        """How likely the model finds this reply: its `logprob`, `perplexity` and `tokens`."""
        self._replier.local("score")
        from bodeb.replying.likelihood import score_reply

        return score_reply(self._replier, prompt_of(context, system), reply)

    def perplexity(
        self, corpus: Any, *, split: str | None = None, limit: int | None = None, **settings: Any
    ) -> float:
        """Over the tokens of the replies that `generate` would answer. `settings` say how to read the corpus."""
        self._replier.local("perplexity")
        from bodeb.corpus import CorpusOptions, open_corpus
        from bodeb.replying.likelihood import corpus_perplexity

        (reading,) = grouped(settings, CorpusOptions)
        return corpus_perplexity(self._replier, open_corpus(corpus, reading), split, limit)


def _for_text(settings: dict[str, Any]) -> tuple[PromptSettings, DecodingSettings]:
    """With only text to return, the confidence is worked out just for a threshold."""
    unwanted = {} if settings.get("min_confidence") else {"confidence": False}
    prompting, decoding = grouped(unwanted | settings, PromptSettings, DecodingSettings)
    if prompting.logprobs:
        raise BodebError("logprobs: this call returns only text. Call `answers`, and read its `tokens`.")
    return prompting, decoding


def replier_of(model: Model) -> Replier:
    return model._replier  # noqa: SLF001
