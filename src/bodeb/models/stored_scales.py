"""A model folder's scales, checked against the layers that its settings made Bayesian."""

from pathlib import Path

from transformers import PreTrainedModel

from bodeb.bayes.placement import find_sites
from bodeb.bayes.scales import StoredScales
from bodeb.bayes.settings import BayesSettings
from bodeb.models.folder import SCALES, ModelCard, blaming_the_card


def open_scales(folder: Path, card: ModelCard, stock: PreTrainedModel) -> StoredScales:
    with blaming_the_card(folder, "settings"):
        sites = find_sites(stock, BayesSettings.taken_from(card.settings), card.settings.get("seed", 0))
    scales = StoredScales(folder / SCALES)
    scales.require({f"{site.name}.{kind}": mean for site in sites for kind, mean in site.means.items()})
    return scales
