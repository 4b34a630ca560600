"""A loaded model: text in, text out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from bodeb.bayes.draws import Draws
from bodeb.bayes.scales import StoredScales
from bodeb.decoding.engine import Engine, FinishReason, Output
from bodeb.decoding.rows import Request
from bodeb.decoding.sampling import Vocabulary
from bodeb.decoding.settings import DecodingSettings, LoadingSettings
from bodeb.errors import BodebError
from bodeb.models import pretrained
from bodeb.models.folder import SCALES, ModelCard, read_card
from bodeb.models.methods import METHODS
from bodeb.models.network import Network
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import fit_prompt
from bodeb.seeds import derive_seed
from bodeb.stock import choose_device

Turns = str | Sequence[str]


@dataclass(frozen=True)
class Prompt:
    turns: Sequence[str]
    system: str | None = None
    """None stands for the model's stored persona, and "" for none."""
    draw: int = 0
    """Each number gives the same context another draw."""


@dataclass(frozen=True)
class Generated:
    text: str
    finish_reason: FinishReason


class Model:
    """Made by `bodeb.load`. `settings` are the decoding flags of `bodeb generate`, such as `seed` and `mean`.

    A context is the user's message, or all turns so far, oldest first. One call runs at a time.
    """

    def __init__(self, engine: Engine, renderer: Renderer, card: ModelCard) -> None:
        self._engine, self._renderer, self._card = engine, renderer, card

    def reply(self, context: Turns, *, system: str | None = None, **settings: Any) -> str:
        return self.replies([context], system=system, **settings)[0]

    def replies(self, contexts: Iterable[Turns], *, system: str | None = None, **settings: Any) -> list[str]:
        """A reply to each context, each from its own draw, computed in batches."""
        if isinstance(contexts, str):
            raise BodebError("`replies` takes a list of contexts. For one, call `reply`.")
        prompts = [Prompt(_checked(context), system) for context in contexts]
        return [
            generated.text for generated in generate_in_order(self, prompts, DecodingSettings(**settings))
        ]

    def stream(self, context: Turns, *, system: str | None = None, **settings: Any) -> Iterator[str]:
        """The same text as `reply`, in pieces as it is written."""
        return stream_text(self, Prompt(_checked(context), system), DecodingSettings(**settings))


def _checked(context: Turns) -> list[str]:
    turns = [context] if isinstance(context, str) else list(context)
    if not turns or not all(isinstance(turn, str) for turn in turns):
        raise BodebError(
            "a context is a string, or a list of one or more strings with the oldest turn first."
        )
    return turns


def load_model(source: str | Path, loading: LoadingSettings) -> Model:
    name, folder = str(source), Path(source)
    device = choose_device(loading.device)
    card = read_card(folder)
    if card and card.method not in METHODS:
        raise BodebError(f"{folder}: this bodeb does not know the method {card.method!r}. Upgrade bodeb.")
    tokenizer = pretrained.load_tokenizer(name)
    renderer = Renderer(tokenizer, card.rendering if card else None)
    stock = pretrained.load_network(name, loading.dtype or ("float32" if device.type == "cpu" else "auto"))
    network = Network(stock).to(device).requires_grad_(False)
    if card is None:
        limit = pretrained.choose_context_limit(stock.config, None)
        card = ModelCard(method="finetune", base=name, rendering=renderer.style, context_limit=limit)
    draws = Draws(stock, StoredScales(folder / SCALES)) if METHODS[card.method].prior else None
    texts = renderer.token_texts()
    size = len(network.stock.get_output_embeddings().weight)
    vocabulary = Vocabulary.of(texts, renderer.end_tokens(texts), size, device)
    return Model(Engine(network, vocabulary, draws, card.noise_seed), renderer, card)


def _outputs(model: Model, prompts: Iterable[Prompt], settings: DecodingSettings) -> Iterator[Output]:
    card = model._card
    longest = min(settings.max_new_tokens, card.context_limit // 2)
    settings = settings.model_copy(update={"max_new_tokens": longest})

    def request(prompt: Prompt) -> Request:
        system = card.system if prompt.system is None else prompt.system
        (rendered,) = model._renderer.render([Conversation(prompt.turns, system, awaits_reply=True)])
        ids = fit_prompt(rendered, card.context_limit - longest)
        seed = derive_seed(settings.seed, prompt.draw, ids)
        return Request(ids, derive_seed("weights", seed), derive_seed("tokens", seed))

    requests = map(request, prompts)
    first = list(islice(requests, settings.batch_size or model._engine.default_slots()))
    try:
        if first:
            yield from model._engine.run(chain(first, requests), settings, len(first))
    except torch.OutOfMemoryError:
        raise BodebError(
            "the device ran out of memory. Lower --batch-size, or use --dtype bfloat16."
        ) from None


def generate_in_order(
    model: Model, prompts: Iterable[Prompt], settings: DecodingSettings
) -> Iterator[Generated]:
    finished: dict[int, Generated] = {}
    following = 0
    for output in _outputs(model, prompts, settings):
        if output.finish_reason:
            finished[output.number] = Generated(
                model._renderer.decode(output.tokens).strip(), output.finish_reason
            )
            while following in finished:
                yield finished.pop(following)
                following += 1


def stream_text(model: Model, prompt: Prompt, settings: DecodingSettings) -> Iterator[str]:
    shown = 0
    for output in _outputs(model, [prompt], settings):
        text = model._renderer.decode(output.tokens)
        # A character may be split over tokens, and decodes as U+FFFD until the rest of it comes.
        text = (text if output.finish_reason else text.rstrip("\ufffd")).strip()
        if len(text) > shown:
            yield text[shown:]
            shown = len(text)
