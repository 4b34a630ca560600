"""Checks on a file to be written, made before minutes of scoring and not after."""

import os
from collections.abc import Iterable
from pathlib import Path

from bodeb.support.errors import BodebError


def check_output(target: Path, inputs: Iterable[Path]) -> None:
    if target.exists() and not target.is_file():
        raise BodebError(f"{target} is a folder or a device. Give the name of a file to write.")
    if target.exists() and any(path.exists() and path.samefile(target) for path in inputs):
        raise BodebError(f"{target} is one of the files being scored. Write to another name.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise BodebError(
            f"{target} cannot be written, since {folder} is not a writable folder. Choose another."
        )
