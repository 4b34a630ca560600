"""`bodeb export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.jobs.export.settings import ExportSettings
from bodeb.support.terminal import printable


def export(
    model: str,
    /,
    *,
    out: Path,
    draw: int | None = None,
    overwrite: bool = False,
    settings: Annotated[ExportSettings | None, Parameter(name="*")] = None,
) -> None:
    """Write the mean or one draw for other runtimes, with its chat template and sampler settings.

    Parameters
    ----------
    model
        A model folder.
    out
        The folder to write.
    draw
        The seed of the draw to write, as `bodeb generate --paper --fixed-draw` takes it. By default, the mean.
    overwrite
        Write into a folder that has files, in place of any earlier export. No other file is replaced.
    """
    from bodeb.jobs.export.export import export_model

    settings = settings or ExportSettings()
    sampling = export_model(model, out, settings, draw, overwrite)
    kept = f"{'the mean' if draw is None else f'draw {draw}'} of {model}, its chat template and persona"
    kept += "" if settings.format == "adapter" else f", and {sampling}"
    rest = "more variety" if sampling.temperature else "variety"
    print(
        printable(
            f"{out}: keeps {kept}. For {rest} and confidence, put `bodeb serve` in front of its engine."
        )
    )
