"""Load a model, fix its weights, and save it with the settings that make other runtimes reply as bodeb does."""

from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from bodeb.bayes.draws import Draws
from bodeb.bayes.scales import StoredScales
from bodeb.engine.settings import DecodingSettings
from bodeb.engine.vocabulary import Vocabulary
from bodeb.exporting.readme import readme
from bodeb.exporting.template import chat_template
from bodeb.models import pretrained
from bodeb.models.folder import CARD, CHECKPOINT, ModelCard, read_card
from bodeb.models.methods import method_of
from bodeb.models.rendering import Renderer
from bodeb.models.saving import claiming, installing, visible_files
from bodeb.models.stored_scales import open_scales
from bodeb.support.errors import BodebError


def export_model(
    model: str | Path, out: str | Path, draw: int | None = None, overwrite: bool = False
) -> Path:
    """Write the mean, or the draw that `--fixed-draw` makes from the seed `draw`. Returns the folder."""
    source, out = str(model), Path(out)
    card = read_card(Path(source))
    is_bayesian = _is_bayesian(source, card)
    if draw is not None and not is_bayesian:
        raise BodebError(
            f"{source} has no weight noise to draw from. Leave out --draw, or run `bodeb convert` on it first."
        )
    with claiming(out):
        _check_destination(Path(source), out, overwrite)
        tokenizer = pretrained.load_tokenizer(source)
        renderer = Renderer(tokenizer, card.rendering if card else None)
        # In 16 bits, mean + noise would round much of the noise away.
        stock = pretrained.load_network(source, "auto" if draw is None else torch.float32)
        if card is None:
            limit = pretrained.choose_context_limit(stock.config, None)
            card = ModelCard(method="none", base=source, rendering=renderer.style, context_limit=limit)
        if draw is not None:
            _apply_draw(stock, open_scales(Path(source), card, stock), card.noise_seed, draw)
        tokenizer.chat_template = chat_template(tokenizer, renderer, card.system)
        stock.generation_config = _greedy_config(stock, renderer, card)

        with installing(out, None) as staged:
            stock.save_pretrained(staged)
            tokenizer.save_pretrained(staged)
            text = readme(card, out.resolve().name, draw, is_bayesian)
            (staged / "README.md").write_text(text, encoding="utf-8")
    return out


def _is_bayesian(source: str, card: ModelCard | None) -> bool:
    if card is None:
        return False
    method = method_of(card, source)
    if method.baseline:
        raise BodebError(
            f"{source}: a {card.method} model cannot be exported, as transformers has no such network. "
            "Use `bodeb serve` to call it from other programs."
        )
    return method.prior is not None


def _check_destination(source: Path, out: Path, overwrite: bool) -> None:
    if (out / CARD).exists() or (out / CHECKPOINT).exists() or (source.exists() and source.samefile(out)):
        raise BodebError(f"{out}: holds a model that an export would destroy. Choose another --out.")
    others = visible_files(out)
    if others and not overwrite:
        raise BodebError(
            f"{out}: already holds files, such as {others[0]}. Choose another --out, or pass --overwrite."
        )


def _apply_draw(stock: Any, scales: StoredScales, noise_seed: int, seed: int) -> None:
    draws = Draws(stock, scales)
    draws.set_noise(noise_seed)
    for name, drawn in draws.dense_parameters(draws.signs([seed])[0]).items():
        layer, _, kind = name.rpartition(".")
        # A new parameter, not a copy into the old: a tied head's noise must not reach the embedding.
        setattr(stock.get_submodule(layer), kind, torch.nn.Parameter(drawn, requires_grad=False))
    if stock.get_output_embeddings().weight is not stock.get_input_embeddings().weight:
        stock.config.tie_word_embeddings = False


def _greedy_config(stock: Any, renderer: Renderer, card: ModelCard) -> GenerationConfig:
    """In place of the base model's, whose sampling settings and penalties bodeb ignores."""
    texts = renderer.token_texts()
    ends = renderer.end_tokens(texts)
    size = len(stock.get_output_embeddings().weight)
    unfit = Vocabulary.of(texts, ends, size, torch.device("cpu")).unfit_to_open
    return GenerationConfig(
        do_sample=False,
        max_new_tokens=min(DecodingSettings().max_new_tokens, card.context_limit // 2),
        eos_token_id=[*sorted(renderer.separators), *sorted(ends - renderer.separators)],
        pad_token_id=min(renderer.separators),
        begin_suppress_tokens=unfit.nonzero()[:, 0].tolist(),
    )
