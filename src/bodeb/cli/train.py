"""`bodeb train`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import CorpusOptions
from bodeb.jobs.train import train_model
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.support.terminal import printable
from bodeb.training.settings import TrainingSettings


def train(
    corpus: str | None = None,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    teacher: Annotated[str | None, Parameter(group="Training")] = None,
    training: Annotated[TrainingSettings | None, Parameter(name="*", group="Training")] = None,
    bayes: Annotated[BayesSettings | None, Parameter(name="*", group="Bayesian layers")] = None,
    baseline: Annotated[BaselineSettings | None, Parameter(name="*", group="Baselines")] = None,
    reading: Annotated[CorpusOptions | None, Parameter(name="*", group="Reading the corpus")] = None,
) -> None:
    """Train a dialogue model. The same command again resumes.

    Parameters
    ----------
    corpus
        A file, a folder of splits, an archive or a known name. For `--method spread`, prompts of your own, or nothing.
    out
        The model folder to write.
    overwrite
        Replace a finished model, or an unfinished run with other settings.
    teacher
        For `--method spread`, the model that writes the sets, on any engine. By default, the base.
    """
    groups = training or TrainingSettings(), bayes, baseline
    card = train_model(corpus, reading or CorpusOptions(), out, groups, teacher, overwrite)
    best = card.training["best"]
    print(
        printable(f"{out}: {card.method}, {card.training['steps']} steps.")
        + f" Kept step {best['step']}, validation perplexity {best['perplexity']:.2f}."
    )
