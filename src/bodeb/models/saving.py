"""Writing a model folder, so that it never opens as a mixture of two models or as part of one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bodeb.models.folder import (
    ACCOUNT,
    ADAPTER,
    CARD,
    CHECKPOINT,
    CONFIG,
    GGUF,
    LATENT,
    LOG,
    OLDER_TOKENIZER_FILES,
    SCALES,
    UNFINISHED,
    ModelCard,
    is_finished,
)
from bodeb.support.errors import BodebError
from bodeb.support.files import PARTIAL, check_output, exclusive, write_text, writing
from bodeb.support.networks import quietly

STAGING = f"{PARTIAL}model"
EXPORTED = "A dialogue model exported from bodeb."
# Left behind, an older model's files would be loaded with the new one. Nothing opens without the first.
_OF_ANY_MODEL = (
    CONFIG,
    CARD,
    "model-*-of-*.safetensors",
    "model.safetensors",
    "model.safetensors.index.json",
    SCALES,
    LATENT,
    ADAPTER,
    "adapter_config.json",
    "adapter_model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    *OLDER_TOKENIZER_FILES,
    "chat_template.jinja",
    "generation_config.json",
)
_OF_AN_EXPORT = (GGUF, "Modelfile", "README.md")
_BESIDE_A_CARD = (ACCOUNT, "calibration.svg", "confidence.svg")


def _holds(file: Path, text: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return text.encode() in opened.read(4096)


def _is_training_log(file: Path) -> bool:
    return _holds(file, '"train_nll":')


def _is_export(folder: Path) -> bool:
    return _holds(folder / "README.md", EXPORTED)


def _is_own(folder: Path) -> bool:
    return _is_export(folder) or any(
        (folder / name).exists() for name in (CARD, CHECKPOINT, UNFINISHED, SCALES, LATENT)
    )


def _replaced(folder: Path, *, by_export: bool) -> list[Path]:
    patterns = (
        _OF_ANY_MODEL
        + _OF_AN_EXPORT * (by_export or _is_export(folder))
        + _BESIDE_A_CARD * (folder / CARD).exists()
    )
    return [path for pattern in patterns for path in folder.glob(pattern)]


def check_destination(folder: Path, reads: Iterable[str], overwrite: bool, *, writes: str = "") -> None:
    """Before new work. Even `overwrite` replaces no input, and no file but an earlier model's or export's.

    `writes` is `log` or `export` for work whose files include those.
    """
    inputs = [Path(name) for name in reads if name and Path(name).exists()]
    if any(folder.exists() and folder.samefile(each) for each in inputs):
        raise BodebError(f"{folder}: this is an input, which the result would destroy. Choose another --out.")
    files, is_own = list(filter(Path.is_file, inputs)), _is_own(folder)
    if writes == "log":
        check_output(folder / LOG, files, _is_training_log)
    others = sorted(path.name for path in folder.glob("[!.]*") if not _is_training_log(path))
    was_cut_short = (folder / UNFINISHED).exists() or ((folder / CARD).exists() and not is_finished(folder))
    if others and not (overwrite or was_cut_short or (writes == "log" and CHECKPOINT in others)):
        raise BodebError(
            f"{folder}: already holds other files, such as {others[0]}. Choose another --out, or pass --overwrite."
        )
    for path in _replaced(folder, by_export=writes == "export"):
        check_output(path, files, lambda _: is_own)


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
            _move_in(staged, folder, _replaced(folder, by_export=card is None))
            if card:
                write_text(folder / CARD, card.model_dump_json(indent=2) + "\n")
            (folder / UNFINISHED).unlink()
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _move_in(staged: Path, folder: Path, replaced: list[Path]) -> None:
    paths = sorted(staged.iterdir(), key=lambda path: path.name == CONFIG)
    for path in filter(Path.is_file, paths):
        path.chmod(staged.stat().st_mode & 0o666)  # safetensors makes files that only their owner can read
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    (folder / UNFINISHED).touch()
    for stale in [*replaced, *filter(_is_training_log, [folder / LOG])]:
        stale.unlink()
    for path in paths:
        path.replace(folder / path.name)
