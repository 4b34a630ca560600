"""From what `bodeb train` is given to its run. A corpus that cannot be read is refused before torch is imported."""

import time
from pathlib import Path
from typing import Any

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ModelCard
from bodeb.models.methods import SPREAD, refuse_ignored
from bodeb.support.errors import BodebError
from bodeb.training.settings import TrainingSettings


def train_model(
    source: Any,
    reading: CorpusOptions,
    out: Path,
    groups: tuple[TrainingSettings, BayesSettings | None, BaselineSettings | None],
    teacher: str | None,
    overwrite: bool,
) -> ModelCard:
    began, method = time.monotonic(), groups[0].method
    if method == SPREAD:
        from bodeb.jobs.spread.spread import teach

        return teach(source, reading, out, groups, teacher, overwrite)
    refuse_ignored(method, ["teacher"] if teacher else [])
    if source is None:
        raise BodebError(
            f"{method} needs a corpus: bodeb train CORPUS --out FOLDER. Only --method {SPREAD} has its own."
        )
    corpus = open_corpus(source, reading)

    from bodeb.jobs.account.run import train_and_account

    return train_and_account(corpus, out, groups, overwrite, began)
