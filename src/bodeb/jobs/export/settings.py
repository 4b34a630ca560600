"""What an export is written as."""

from typing import Literal, Self

from pydantic import Field, model_validator

from bodeb.support.settings import Settings


class ExportSettings(Settings):
    format: Literal["transformers", "gguf", "adapter"] = "transformers"
    """A Hugging Face folder; a GGUF file and a Modelfile, for llama.cpp and Ollama; or a LoRA run's adapter."""
    dtype: Literal["float32", "bfloat16", "float16", "int8"] | None = None
    """By default float16 in GGUF, where int8 is Q8_0. Elsewhere the stored type, or float32 for a draw."""
    variety: float | None = Field(None, ge=0, le=1)
    """Sample, more widely towards 1. 0 is greedy, as is the default except after --method spread or a top-k search."""

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        if self.dtype == "int8" and self.format != "gguf":
            raise ValueError("--dtype int8 needs --format gguf")
        if self.format == "adapter" and (self.dtype or self.variety is not None):
            raise ValueError(
                "an adapter takes its type and its sampling from its base. Leave out --dtype and --variety"
            )
        return self
