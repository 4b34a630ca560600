"""Writing a model folder, so that it never opens as a mixture of two models or as part of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bodeb.models.folder import (
    ACCOUNT,
    ADAPTER,
    CARD,
    GGUF,
    LATENT,
    LOG,
    OLDER_TOKENIZER_FILES,
    SCALES,
    ModelCard,
)
from bodeb.support.errors import BodebError
from bodeb.support.files import PARTIAL, exclusive, write_text, writing
from bodeb.support.networks import quietly

STAGING = f"{PARTIAL}model"
_CONFIG = "config.json"
# Left behind, an older model's files would be loaded with the new one. Nothing opens without the first.
_OF_ANY_MODEL = (
    _CONFIG,
    CARD,
    "model-*-of-*.safetensors",
    "model.safetensors*",
    SCALES,
    LATENT,
    ADAPTER,
    GGUF,
    "adapter_config.json",
    "adapter_model.safetensors",
    *OLDER_TOKENIZER_FILES,
    "chat_template.jinja",
    "generation_config.json",
)
# These names may be the user's own, in a folder that has no card.
_BESIDE_A_CARD = (LOG, ACCOUNT, "calibration.svg", "confidence.svg")


def visible_files(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. If nothing comes of that, no folder is left behind."""
    if folder.exists() and not folder.is_dir():
        raise BodebError(f"{folder}: this is a file, and a model is a folder. Choose another --out.")
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with exclusive(folder):
            for left_by_a_killed_run in folder.glob(f"{PARTIAL}*/"):
                shutil.rmtree(left_by_a_killed_run, ignore_errors=True)
            yield
    finally:
        with suppress(OSError):
            for each in made:
                each.rmdir()


@contextmanager
def installing(folder: Path, card: ModelCard | None) -> Iterator[Path]:
    """Yield an empty folder, whose files replace any model in the claimed `folder` if the block ends well."""
    staged = folder / STAGING
    try:
        with writing(folder), quietly():
            staged.mkdir(exist_ok=True)
            yield staged
            _move_in(staged, folder)
            if card:
                write_text(folder / CARD, card.model_dump_json(indent=2) + "\n")
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _move_in(staged: Path, folder: Path) -> None:
    paths = sorted(staged.iterdir(), key=lambda path: path.name == _CONFIG)
    for path in filter(Path.is_file, paths):
        path.chmod(staged.stat().st_mode & 0o666)  # safetensors makes files that only their owner can read
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    for pattern in _OF_ANY_MODEL + _BESIDE_A_CARD * (folder / CARD).exists():
        for stale in folder.glob(pattern):
            stale.unlink()
    for path in paths:
        path.replace(folder / path.name)
