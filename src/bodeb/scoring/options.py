"""Every setting that can change a score. Each one that did is named in the signature."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from bodeb.support.settings import Settings

Normalization = Literal["words", "whitespace", "authors"]


class ScoreOptions(Settings):
    """How replies are scored."""

    normalize: Normalization = "words"
    """How the diversity metrics find words. `words`: lower-cased, without punctuation. `whitespace`: split
    at spaces, as written. `authors`: the BODEB authors' way, lemmatised and joined into one text."""
    ue_form: Literal["bodeb", "original"] = "bodeb"
    """`bodeb` rates each context sentence of four words or more; `original` rates the last four turns."""
    ue_model: str = "cross-encoder/nli-MiniLM2-L6-H768"
    """The three-way NLI classifier behind UE: a hub name or a folder."""
    ue_order: Literal["response-first", "context-first"] = "response-first"
    """Which text is the classifier's premise."""
    ue_aggregate: Literal["mean", "sum"] | None = None
    """How one reply's ratings are combined. By default `mean`, or `sum` in the `original` form."""
    embedding_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The mean-pooled sentence encoder behind `vendi` and `reference_similarity`: a hub name or a folder."""
    train_corpus: Path | None = None
    """The corpus whose training split `copied` and `copied_span` look in."""
    device: str = "auto"
    """Where models run, such as `cpu`, `cuda:1` or `mps`. `auto` takes CUDA when it is there."""
    judge_dtype: Literal["float32", "bfloat16", "auto"] = "float32"
    """The type of the models' matrix products. `auto` is bfloat16 where the hardware has it, which is about
    twice as fast and moves scores slightly."""
    batch_tokens: int = Field(default=0, ge=0)
    """Tokens in one batch of a model. 0 chooses for the device."""
    cache: bool = True
    """Keep model outputs on disk, so that no text is scored twice."""
