"""`bodeb export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.exporting.settings import ExportSettings
from bodeb.support.terminal import printable


def export(
    model: str,
    /,
    *,
    out: Path,
    draw: Annotated[int | None, Parameter(alias=["--fixed-draw", "--seed"])] = None,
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
        The seed of the draw to write, as `bodeb generate --fixed-draw` takes it. By default, the mean.
    overwrite
        Write into a folder that has files, in place of any earlier export.
    """
    from bodeb.exporting.export import export_model

    export_model(model, out, settings or ExportSettings(), draw, overwrite)
    print(printable(f"{out}: {'the mean' if draw is None else f'draw {draw}'} of {model}."))
