"""Load a model, fix its weights, and save it with the settings that make other runtimes reply as bodeb does."""

from pathlib import Path
from typing import Any

import torch

from bodeb.bayes.draws import Draws
from bodeb.bayes.scales import StoredScales
from bodeb.jobs.export import hub_folder
from bodeb.jobs.export.gguf_file import check_covered, settle_spaces, write_gguf
from bodeb.jobs.export.modelfile import modelfile
from bodeb.jobs.export.readme import readme
from bodeb.jobs.export.sampling import SamplerDefaults, sampling_of
from bodeb.jobs.export.settings import ExportSettings
from bodeb.jobs.export.template import chat_template
from bodeb.models import pretrained
from bodeb.models.folder import ADAPTER, CARD, CHECKPOINT, GGUF, ModelCard, public_name, read_card
from bodeb.models.methods import SPREAD, method_of
from bodeb.models.rendering import Renderer
from bodeb.models.saving import check_destination, claiming, installing
from bodeb.models.stored_scales import open_scales
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log


def export_model(
    source: str, out: Path, settings: ExportSettings, draw: int | None, overwrite: bool
) -> SamplerDefaults:
    """Write the mean, or the draw that `--fixed-draw` makes from the seed `draw`. Returns its sampler settings."""
    card = read_card(Path(source))
    is_bayesian = _is_bayesian(source, card)
    if draw is not None and not is_bayesian:
        raise BodebError(
            f"{source} has no weight noise to draw from. Leave out --draw, or run `bodeb convert` on it first."
        )
    if settings.format == "adapter" and (draw is not None or not (Path(source) / ADAPTER).is_file()):
        raise BodebError(
            f"{source}: --format adapter needs the {ADAPTER} that `bodeb train --lora-rank` leaves, and no --draw. "
            "Leave out --format to export the whole model."
        )
    if settings.format == "adapter" and card and card.method == SPREAD:
        raise BodebError(
            f"{source}: --method {SPREAD} changes the last norm too, which an adapter cannot hold. Leave out --format."
        )
    with claiming(out):
        if (out / CARD).exists() or (out / CHECKPOINT).exists():
            raise BodebError(f"{out}: holds a model that an export would destroy. Choose another --out.")
        check_destination(out, [source], overwrite, writes="export")
        if settings.format == "gguf":
            check_covered(pretrained.load_config(source))
        tokenizer = pretrained.load_tokenizer(source)
        renderer = Renderer.of(tokenizer, card)
        # In 16 bits, mean + noise would round much of the noise away.
        stock: Any = pretrained.load_network(source, "auto" if draw is None else torch.float32)
        if card is None:
            limit = pretrained.whole_window(stock.config)
            card = ModelCard(method="none", base=source, rendering=renderer.style, context_limit=limit)
        if draw is not None:
            _apply_draw(stock, open_scales(Path(source), card, stock), card, draw)
        tokenizer.chat_template = chat_template(tokenizer, renderer, card.system)
        others = renderer.end_tokens(renderer.token_texts(), stock.generation_config.eos_token_id)
        ends, window = (
            [*sorted(renderer.separators), *sorted(others - renderer.separators)],
            card.context_limit,
        )
        sampling, name = sampling_of(card, settings.variety), out.resolve().name

        with installing(out, None) as staged:
            files = {"README.md": readme(card, name, draw, is_bayesian, settings.format, sampling)}
            if settings.format == "gguf":
                dtype, spaced = settings.dtype or "float16", settle_spaces(tokenizer, renderer.style)
                write_gguf(staged / GGUF, name, stock, tokenizer, ends, sampling, dtype, spaced)
                files["Modelfile"] = modelfile(GGUF, tokenizer, card.system, ends, sampling, window)
            elif settings.format == "adapter":
                hub_folder.write_adapter(staged, Path(source) / ADAPTER, public_name(card.base), stock)
                hub_folder.write_tokenizer(staged, tokenizer, card.base)
            else:
                stock.generation_config = hub_folder.generation_config(
                    stock, renderer, ends, sampling, window
                )
                stock = stock.to(getattr(torch, settings.dtype)) if settings.dtype else stock
                hub_folder.write_network(staged, stock)
                hub_folder.write_tokenizer(staged, tokenizer, card.base)
            for file, text in files.items():
                (staged / file).write_text(text, encoding="utf-8", newline="\n")
    return sampling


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


def _apply_draw(stock: Any, scales: StoredScales, card: ModelCard, seed: int) -> None:
    draws = Draws(stock, scales)
    draws.set_noise(card.noise_seed)
    for name, drawn in draws.dense_parameters(draws.signs([seed], [card.usual_noise])[0]).items():
        layer, _, kind = name.rpartition(".")
        # A new parameter, not a copy into the old: a tied head's noise must not reach the embedding.
        setattr(stock.get_submodule(layer), kind, torch.nn.Parameter(drawn, requires_grad=False))
    if stock.get_output_embeddings().weight is not stock.get_input_embeddings().weight:
        stock.config.tie_word_embeddings = stock.config.get_text_config().tie_word_embeddings = False
        if stock.config.model_type.startswith("gemma"):
            log.warning(
                "some runtimes, such as llama.cpp for Gemma 1 and 2, always tie a Gemma's head, and so lose this "
                "draw's. For a draw that they keep whole, train or convert with --layers attn,fc."
            )
