"""`bodeb train`."""

import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.support.terminal import printable
from bodeb.training.settings import TrainingSettings


def train(
    corpus: str,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    training: Annotated[TrainingSettings | None, Parameter(name="*", group="Training")] = None,
    bayes: Annotated[BayesSettings | None, Parameter(name="*", group="Bayesian layers")] = None,
    baseline: Annotated[BaselineSettings | None, Parameter(name="*", group="Baselines")] = None,
    reading: Annotated[CorpusOptions | None, Parameter(name="*", group="Reading the corpus")] = None,
) -> None:
    """Train a dialogue model. The same command again resumes.

    Parameters
    ----------
    corpus
        A file, a folder of splits, an archive or a known name.
    out
        The model folder to write.
    overwrite
        Replace a finished model, or an unfinished run with other settings.
    """
    began, opened = time.monotonic(), open_corpus(corpus, reading)

    from bodeb.jobs.train import train_and_account

    card = train_and_account(opened, out, (training or TrainingSettings(), bayes, baseline), overwrite, began)
    best = card.training["best"]
    print(
        printable(f"{out}: {card.method}, {card.training['steps']} steps.")
        + f" Kept step {best['step']}, validation perplexity {best['perplexity']:.2f}."
    )
