"""`bodeb convert`."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.bayes.settings import BayesSettings, ConversionSettings
from bodeb.support.terminal import printable


def convert(
    base: str,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    conversion: Annotated[ConversionSettings | None, Parameter(name="*", group="Model")] = None,
    bayes: Annotated[BayesSettings | None, Parameter(name="*", group="Bayesian layers")] = None,
) -> None:
    """Make a model Bayesian, with no training. Its weights become the means.

    Parameters
    ----------
    base
        A Hugging Face causal language model, or a model folder.
    out
        The model folder to write.
    overwrite
        Replace a model that is already there.
    """
    from bodeb.jobs.convert import convert_model

    convert_model(base, out, conversion or ConversionSettings(), bayes, overwrite)
    print(
        printable(f"{out}: converted. Tune its decoding with: bodeb calibrate {shlex.quote(str(out))} CORPUS")
    )
