"""The model folder: a plain Hugging Face folder at the posterior mean, a side file of scales, and `bodeb.json`.

`bodeb.json` is written last, so a folder that has it is whole.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.settings import describe_invalid

FORMAT_VERSION = 1
CARD = "bodeb.json"
SCALES = "posterior.safetensors"
LATENT = "latent.safetensors"
CHECKPOINT = "bodeb-checkpoint"
# The `model_type` in the config.json of a baseline that is no Hugging Face model.
OWN_NETWORK = "bodeb-baseline"

Rendering = Literal["eos", "tabs", "chat"]


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    method: str
    base: str
    rendering: Rendering
    context_limit: int = Field(gt=1)
    system: str | None = None
    noise_seed: int = 0
    corpus_fingerprint: str = ""
    settings: dict[str, Any] = {}
    training: dict[str, Any] = {}
    decoding: dict[str, Any] = {}
    """Decoding settings that stand when a caller gives none, such as a searched `top_k`."""
    calibration: dict[str, Any] = {}
    """What `bodeb calibrate` measured."""

    @property
    def identity(self) -> str:
        """Tells one model from another without reading its weights. Its decoding and training time play no part."""
        return self.model_dump_json(
            exclude={"training": {"best": {"minutes"}}, "decoding": True, "calibration": True}
        )


def read_card(folder: Path) -> ModelCard | None:
    """None for a model that bodeb did not make."""
    path = folder / CARD
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise BodebError(f"{path}: format version {version} comes from a newer bodeb. Upgrade bodeb.")
        return ModelCard.model_validate(stored)
    except ValueError as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise BodebError(f"{path}: {cause}. Correct the file, or copy the model folder again.") from None


def install(staged: Path, folder: Path, card: ModelCard) -> None:
    """Move a finished model's files from `staged` into `folder`, in place of any model there."""
    names = sorted(path.name for path in staged.iterdir())
    for path in staged.iterdir():
        if path.is_file():
            shutil.copymode(
                staged / "config.json", path
            )  # safetensors makes files that only their owner can read
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    (folder / CARD).unlink(missing_ok=True)
    # Left behind, an older model's shards, scales or chat template would be loaded with the new one.
    for pattern in (
        "model-*-of-*.safetensors",
        "model.safetensors*",
        SCALES,
        LATENT,
        "chat_template.jinja",
        "generation_config.json",
    ):
        for stale in folder.glob(pattern):
            stale.unlink()
    for name in names:
        (staged / name).replace(folder / name)
    write_text(folder / CARD, card.model_dump_json(indent=2) + "\n")
