"""The model folder: a plain Hugging Face folder at the posterior mean, a side file of scales, and `bodeb.json`.

`bodeb.json` is written last, so a folder that has it is whole.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bodeb.bayes.settings import BayesSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir, writing
from bodeb.support.seeds import derive_seed
from bodeb.support.settings import describe_invalid

FORMAT_VERSION = 1
CARD = "bodeb.json"
SCALES = "posterior.safetensors"
LATENT = "latent.safetensors"
GGUF = "model.gguf"
LOG = "log.jsonl"
ACCOUNT = "account.html"
CONFIG = "config.json"
# Present while a model's files are being moved into place.
UNFINISHED = ".bodeb-unfinished"
ADAPTER = "lora.safetensors"
OLDER_TOKENIZER_FILES = (
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
)
CHECKPOINT = "bodeb-checkpoint"
# The `model_type` in the config.json of a baseline that is no Hugging Face model.
OWN_NETWORK = "bodeb-baseline"

Rendering = Literal["eos", "tabs", "chat"]
# From 2, a sequence opens with the tokenizer's BOS, and a reply is trained on the prompt that generation gives it.
RENDERING_VERSION = 2


class _Best(BaseModel, strict=True):
    step: float
    perplexity: float


class _Training(BaseModel, strict=True):
    """What is read from a card's `training`. A tool that rewrites JSON may spell 3 as 3.0."""

    steps: float
    best: _Best
    widening: float = Field(1, gt=0, le=100)


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    method: str
    base: str
    rendering: Rendering
    rendering_version: int = Field(1, ge=1, le=RENDERING_VERSION)
    context_limit: int = Field(gt=1)
    system: str | None = None
    noise_seed: int = 0
    corpus_fingerprint: str = ""
    seen: str = Field("", pattern="^[0-9a-f]*$")
    """Names the record of what it was trained on."""
    settings: dict[str, Any] = {}
    training: dict[str, Any] = {}
    decoding: dict[str, Any] = {}
    """Decoding settings that stand when a caller gives none, such as a searched `top_k`."""
    calibration: dict[str, Any] = {}
    """What `bodeb calibrate` measured."""

    @property
    def usual_noise(self) -> float:
        """The multiple of its trained noise that a draw has, unless the caller gives one."""
        return self.training.get("widening", 1.0)

    @property
    def identity(self) -> str:
        """Tells one model from another without reading its weights. Its decoding and training time play no part."""
        return self.model_dump_json(
            exclude={
                "training": {"best": {"minutes"}},
                "decoding": True,
                "calibration": True,
                "rendering_version": True,
                "seen": True,
            }
        )


def is_hub_name(base: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(@\S+)?", base)) and not Path(base).exists()


def public_name(base: str) -> str:
    """What may be published of a base model: a local path is nobody else's business."""
    return base if not base or is_hub_name(base) else Path(os.path.abspath(base)).name  # noqa: PTH100 (keeps a link's name)


def base_settings(base: str) -> dict[str, str | None]:
    """How a card names its base. Two folders of one name are told apart by their card, or by their weights' ends."""
    folder, identity = Path(base), None
    if base and (card := read_card(folder)):
        identity = f"{derive_seed(card.identity):016x}"
    elif base and folder.is_dir():
        digest = hashlib.sha256()
        for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")]):
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - 2**20))
                digest.update(file.read())
        identity = digest.hexdigest()[:16]
    return {"base": public_name(base), "base_identity": identity}


def account_folder(folder: Path, *, make: bool = False) -> Path:
    """For what tells of a model's corpus: beside the model's folder, so that the folder itself can be published."""
    folder = folder.resolve()
    place = folder.parent / f"{folder.name}.account"
    if not (place.is_dir() or (os.access(folder.parent, os.W_OK) and not place.exists())):
        place = cache_dir("accounts") / f"{derive_seed(str(folder)):016x}"
    if make and not place.exists():
        with writing(place):
            place.mkdir(0o700)
            (place / ".gitignore").write_text("*\n")
    return place


@contextmanager
def blaming_the_card(folder: Path, key: str = "") -> Iterator[None]:
    """For whatever goes wrong in reading the card, or the values under one of its keys."""
    try:
        yield
    except (ValueError, TypeError, BodebError) as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else str(error).rstrip(".")
        place = ": ".join(filter(None, [str(folder / CARD), key]))
        raise BodebError(f"{place}: {cause}. Correct the file, or copy the model folder again.") from None


def is_finished(folder: Path) -> bool:
    return (folder / CARD).exists() and (folder / CONFIG).exists() and not (folder / UNFINISHED).exists()


def read_card(folder: Path) -> ModelCard | None:
    """None for a model that bodeb did not make."""
    path = folder / CARD
    if (folder / UNFINISHED).exists():
        raise BodebError(f"{folder}: writing it has not finished. Repeat the command that made it.")
    if not path.is_file():
        _refuse_what_needs_a_card(folder)
        return None
    with blaming_the_card(folder):
        stored = json.loads(path.read_bytes())
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BodebError(f"{path}: format version {version} comes from a newer bodeb. Upgrade bodeb.")
    with blaming_the_card(folder):
        card = ModelCard.model_validate(stored)
        # A user's own notes may stand in the file, but a misspelt key would be a setting silently lost.
        for key in stored.keys() - ModelCard.model_fields.keys():
            for meant in get_close_matches(key, ModelCard.model_fields, 1, 0.8):
                raise ValueError(f"there is no key {key!r}, but there is {meant}")
    with blaming_the_card(folder, "settings"):
        for group in (BayesSettings, BaselineSettings):
            group.taken_from(card.settings)
    with blaming_the_card(folder, "training"):
        if card.training:
            _Training.model_validate(card.training)
    return card


def _refuse_what_needs_a_card(folder: Path) -> None:
    if (folder / CHECKPOINT).is_dir():
        raise BodebError(
            f"{folder}: training has not finished. Run the same `bodeb train` command to resume."
        )
    for name in (SCALES, LATENT):
        if (folder / name).exists():
            raise BodebError(
                f"{folder}: it has {name} but no {CARD}, so it was not written or copied whole. "
                "Copy the whole folder again, or repeat the command that made it, with --overwrite."
            )


def check_window(folder: Path, positions: int | None) -> None:
    """`positions` is how many the folder's network has."""
    if (card := read_card(folder)) and positions and card.context_limit > positions:
        with blaming_the_card(folder, "context_limit"):
            raise ValueError(f"{card.context_limit} is more than the model's {positions} positions")
