"""Where and how a model is run."""

from typing import Literal

from pydantic import Field

from bodeb.support.settings import Settings


class LoadingSettings(Settings):
    device: str = "auto"
    """Such as cpu, cuda:1 or mps. `auto` takes CUDA when it is there."""
    dtype: Literal["float32", "bfloat16", "int8"] | None = None
    """By default float32 on a CPU, and elsewhere the type in which the model was saved. int8 is a CPU's fastest."""
    context_limit: int | None = Field(None, gt=1)
    """The most tokens in a conversation, with its reply. By default a folder's stored limit, or the whole window."""
    cache_memory: float | None = Field(None, gt=0)
    """Gigabytes for keys and values: by default a quarter of what is free. Requests that do not fit wait."""
