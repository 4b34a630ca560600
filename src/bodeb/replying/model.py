"""A loaded model: text in, text out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bodeb.bayes.draws import Draws
from bodeb.engine.causal import CausalModel
from bodeb.engine.decoder import Decoder, choose_decoder
from bodeb.engine.engine import Engine
from bodeb.engine.sampling import Vocabulary
from bodeb.engine.settings import DecodingSettings, LoadingSettings
from bodeb.models import pretrained
from bodeb.models.folder import ModelCard, read_card
from bodeb.models.methods import METHODS, method_of
from bodeb.models.network import Network
from bodeb.models.protocol import Speaker
from bodeb.models.rendering import Renderer
from bodeb.models.stored_scales import open_scales
from bodeb.replying.messages import Generated, Prompt
from bodeb.replying.session import Parts, Session
from bodeb.replying.stored_decoding import check_decoding
from bodeb.support.errors import BodebError
from bodeb.support.fast_linear import speed_up_products
from bodeb.support.networks import choose_device

Turns = str | Sequence[str]


class Model:
    """Made by `bodeb.load`. `settings` are the decoding flags of `bodeb generate`, such as `seed` and `variety`.

    A context is the user's message, or all turns so far, oldest first. One call runs at a time.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._card = parts, parts.card

    def reply(self, context: Turns, *, system: str | None = None, **settings: Any) -> str:
        return self.replies([context], system=system, **settings)[0]

    def replies(self, contexts: Iterable[Turns], *, system: str | None = None, **settings: Any) -> list[str]:
        """A reply to each context, computed in batches."""
        if isinstance(contexts, str):
            raise BodebError("`replies` takes a list of contexts. For one, call `reply`.")
        prompts = [Prompt(_checked(context), system) for context in contexts]
        return [
            generated.text for generated in generate_in_order(self, prompts, DecodingSettings(**settings))
        ]

    def answers(
        self, context: Turns, draws: int = 1, *, system: str | None = None, **settings: Any
    ) -> list[Generated]:
        """`draws` replies to one context, each with its tokens and how unsure the model is of them."""
        prompts = [Prompt(_checked(context), system, draw) for draw in range(draws)]
        return list(generate_in_order(self, prompts, DecodingSettings(**{"uncertainty": True, **settings})))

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
    method = method_of(card, folder) if card else METHODS["finetune"]
    renderer = Renderer(pretrained.load_tokenizer(name), card.rendering if card else None)
    speaker: CausalModel | Speaker
    if card and method.baseline:
        from bodeb.models import baselines

        speaker = baselines.load(folder, card, device)
    else:
        stock = pretrained.load_network(
            name, loading.dtype or ("float32" if device.type == "cpu" else "auto")
        )
        if card is None:
            limit = pretrained.choose_context_limit(stock.config, None)
            card = ModelCard(method="finetune", base=name, rendering=renderer.style, context_limit=limit)
        network = Network(stock).to(device).requires_grad_(False).eval()
        speed_up_products(stock)
        draws = Draws(stock, open_scales(folder, card, stock)) if method.prior else None
        speaker = CausalModel(network, draws)
    check_decoding(folder, card)
    texts = renderer.token_texts()
    vocabulary = Vocabulary.of(texts, renderer.end_tokens(texts), speaker.vocabulary_size, device)
    return Model(Parts(Engine(speaker, vocabulary, card.noise_seed), renderer, card))


def is_repeatable(model: Model, settings: DecodingSettings) -> bool:
    """Whether every draw would give the same reply."""
    decoder = choose_decoder(settings, model._card)
    noisy = decoder.noise and model._parts.engine.speaker.is_random and settings.fixed_draw is None
    return not (decoder.temperature or noisy)


def open_session(model: Model, shared: DecodingSettings, *, streams: bool = True) -> Session:
    """For prompts with settings of their own. `shared` gives the batch size and what the draws have in common."""
    engine = model._parts.engine
    batch = engine.open(shared, shared.batch_size or engine.default_slots())
    return Session(model._parts, batch, shared, streams=streams)


def _outputs(
    model: Model,
    prompts: Iterable[Prompt],
    settings: DecodingSettings,
    decoder: Decoder | None,
    streams: bool,
) -> Iterator[tuple[int, Generated]]:
    """Prompts are read only as slots are about to come free, so that memory does not grow with their number."""
    parts, waiting = model._parts, iter(prompts)
    decoder = decoder or choose_decoder(settings, parts.card)
    settings = settings.model_copy(update={"max_new_tokens": parts.longest_reply(settings)})
    most = settings.batch_size or parts.engine.default_slots()
    first = list(islice(waiting, most))
    if not first:
        return
    slots = min(most, len(first) * (decoder.candidates or parts.engine.speaker.candidates))
    session = Session(parts, parts.engine.open(settings, slots, decoder), settings, streams=streams)
    waiting = chain(first, waiting)
    while True:
        while session.waiting < slots and (prompt := next(waiting, None)):
            session.submit(prompt, settings, decoder=decoder)
        if not session.busy:
            return
        yield from session.step()


def generate_in_order(
    model: Model, prompts: Iterable[Prompt], settings: DecodingSettings, decoder: Decoder | None = None
) -> Iterator[Generated]:
    """A `decoder` overrules the one that the settings would choose."""
    finished: dict[int, Generated] = {}
    following = 0
    for number, generated in _outputs(model, prompts, settings, decoder, streams=False):
        finished[number] = generated
        while following in finished:
            yield finished.pop(following)
            following += 1


def stream_text(model: Model, prompt: Prompt, settings: DecodingSettings) -> Iterator[str]:
    shown = 0
    for _, generated in _outputs(model, [prompt], settings, None, streams=True):
        if len(generated.text) > shown:
            yield generated.text[shown:]
            shown = len(generated.text)
