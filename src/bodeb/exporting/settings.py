"""What an export is written as."""

from typing import Literal, Self

from pydantic import Field, model_validator

from bodeb.support.settings import Settings


class ExportSettings(Settings):
    format: Literal["transformers", "gguf"] = "transformers"
    """A Hugging Face folder, or a GGUF file and a Modelfile for llama.cpp and Ollama."""
    dtype: Literal["float32", "bfloat16", "float16", "int8"] | None = None
    """By default float16 in GGUF, where int8 is Q8_0. Elsewhere the stored type, or float32 for a draw."""
    variety: float | None = Field(None, ge=0, le=1)
    """The point of the dial that the sampler settings imitate; 0 is greedy. By default, the model's own."""

    @model_validator(mode="after")
    def _int8_is_for_gguf(self) -> Self:
        if self.dtype == "int8" and self.format != "gguf":
            raise ValueError("--dtype int8 needs --format gguf")
        return self
