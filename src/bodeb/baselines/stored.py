"""A baseline's own tensors in a safetensors file, with its shape in the header."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from bodeb.baselines.base import Sizes
from bodeb.support.errors import BodebError


def write(path: Path, shape: Sizes, tensors: dict[str, Tensor]) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    save_file(copies, path, {"shape": shape.model_dump_json()})


@contextmanager
def opened(path: Path) -> Iterator[tuple[Sizes, dict[str, Tensor]]]:
    """Build the network within the block, so that tensors which do not fit it are reported too."""
    try:
        with safe_open(path, framework="pt") as file:
            shape = Sizes.model_validate_json(file.metadata()["shape"])
        yield shape, load_file(path)
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise BodebError(
            f"{path}: is missing, damaged or another method's ({cause:.200}). Copy the whole folder again."
        ) from None
