"""`bodeb train --method spread`: write the sets, and train on them."""

import os
from pathlib import Path
from typing import Any

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.jobs.spread.sets import users_prompts, write_sets
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ModelCard, account_folder, is_finished, read_card
from bodeb.models.methods import SPREAD
from bodeb.models.pretrained import load_config
from bodeb.models.saving import check_destination, claiming
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log
from bodeb.training.run_settings import resolve
from bodeb.training.settings import TrainingSettings
from bodeb.training.thermostat import check_has_room
from bodeb.training.train import train


def teach(
    source: Any,
    reading: CorpusOptions,
    out: Path,
    groups: tuple[TrainingSettings, BayesSettings | None, BaselineSettings | None],
    teacher: str | None,
    overwrite: bool,
) -> ModelCard:
    """`source` holds the user's prompts, if any. What would stop the training is said before the teacher's work."""
    settings = resolve(*groups).training
    own = [] if source is None else users_prompts(source, reading, settings.system)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise BodebError(f"--method {SPREAD} needs one process. Run the command by itself.")
    check_has_room(load_config(settings.base), settings.base)
    with claiming(out):
        card = read_card(out) if is_finished(out) and not overwrite else None
        if not (card and card.method == SPREAD):
            inputs = [settings.base, *([str(source)] if isinstance(source, str | Path) else [])]
            check_destination(out, inputs, overwrite, writes="log")
        sets = write_sets(own, account_folder(out, make=True), settings, teacher or settings.base, overwrite)
    card = train(
        open_corpus(sets, CorpusOptions(mask_private=reading.mask_private)), out, groups[0], None, overwrite
    )
    log.info("Next: bodeb export %s --format gguf --out FOLDER", out)
    return card
