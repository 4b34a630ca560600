"""Gaussian weights around an existing model, with no training: the posterior that training would start from."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from bodeb.bayes.placement import find_sites, initial_ratio
from bodeb.bayes.settings import BayesSettings, ConversionSettings
from bodeb.models import pretrained
from bodeb.models.folder import SCALES, ModelCard, base_settings, is_finished, public_name, read_card
from bodeb.models.methods import method_of, settings_for
from bodeb.models.migrations import comparable
from bodeb.models.rendering import Renderer
from bodeb.models.saving import check_destination, claiming, installing
from bodeb.models.seen import inherit
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log

_ONLY_IN_TRAINING = ("eta", "mixture", "kl_scaling", "kl_weight")


def _is_done(out: Path, settings: dict[str, object]) -> bool:
    card = read_card(out) if is_finished(out) else None
    return card is not None and comparable(card.settings, settings) == settings


def convert_model(
    base: str, out: Path, conversion: ConversionSettings, given: BayesSettings | None, overwrite: bool = False
) -> None:
    if ignored := [name for name in _ONLY_IN_TRAINING if given and name in given.model_fields_set]:
        raise BodebError(f"--{ignored[0].replace('_', '-')} affects only training. Leave it out.")
    if out.resolve() == Path(base).resolve():
        raise BodebError(f"{out}: this is the model to convert. Choose another --out.")
    bayes, inherited = settings_for(conversion.method, given), read_card(Path(base))
    assert bayes is not None
    if inherited and method_of(inherited, base).baseline:
        raise BodebError(f"{base}: {inherited.method} is not a plain language model. Convert one that is.")
    settings = {
        **base_settings(base),
        **conversion.model_dump(mode="json"),
        **bayes.model_dump(mode="json", exclude=set(_ONLY_IN_TRAINING)),
    }
    with claiming(out):
        if not overwrite and _is_done(out, settings):
            log.info("%s is already converted with these settings. --overwrite converts it again.", out)
            return
        check_destination(out, [base], overwrite)
        tokenizer, stock = pretrained.load_tokenizer(base), pretrained.load_network(base, "auto")
        scales = {
            f"{site.name}.{kind}.ratio": torch.tensor(initial_ratio(site, kind, bayes), dtype=torch.float64)
            for site in find_sites(stock, bayes, conversion.seed)
            for kind in site.means
        }
        renderer = Renderer.of(tokenizer, inherited)
        card = ModelCard(
            method=conversion.method,
            base=public_name(base),
            rendering=renderer.style,
            rendering_version=renderer.version,
            context_limit=(inherited.context_limit if inherited else pretrained.whole_window(stock.config)),
            system=inherited.system if inherited and conversion.system is None else conversion.system,
            noise_seed=derive_seed("noise", conversion.seed) % 2**31,
            corpus_fingerprint=inherited.corpus_fingerprint if inherited else "",
            seen=inherit(base, out),
            settings=settings,
        )
        with installing(out, card) as staged:
            stock.save_pretrained(staged)
            pretrained.save_tokenizer(tokenizer, staged)
            save_file(scales, staged / SCALES)
