"""Pretrained networks for the model-based scores: de-duplicated, cached and batched by length.

Weights are loaded only when some text is not in the cache.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers

from bodeb.scoring.measurement import Values
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.output_cache import JudgeInput, OutputCache
from bodeb.support.errors import BodebError
from bodeb.support.fast_linear import narrow_products, speed_up_products
from bodeb.support.networks import (
    NO_HUB_KERNELS,
    choose_arithmetic,
    choose_device,
    fuse_gelu,
    own_code,
    quietly,
)
from bodeb.support.terminal import progress_bar

Encoded = dict[str, list[int]]
JudgeBatch = dict[str, torch.Tensor]


class JudgeNetwork:
    """A subclass says how texts become ids (`_encode`) and a padded batch becomes outputs (`_forward`)."""

    _auto_class: ClassVar[str]
    _outputs: ClassVar[str] = ""
    """Part of the cache's key. Change it with what `_forward` returns, or older entries will be misread."""

    def __init__(self, name: str, options: ScoreOptions, max_tokens: int = 256) -> None:
        self.name = name
        self._options = options
        self._max_tokens = max_tokens
        self._device = choose_device(options.device)
        self._narrow = choose_arithmetic(options.judge_dtype, self._device) == torch.bfloat16
        with self._loading():
            self._config = transformers.AutoConfig.from_pretrained(name, **own_code())
            self.identity = f"{name}@{_revision(name)}" + "/bfloat16" * self._narrow

    def _encode(self, texts: JudgeInput) -> Encoded:
        # A control token that a user typed is only text.
        return dict(
            self._tokenizer(*texts, truncation=True, max_length=self._max_tokens, split_special_tokens=True)
        )

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, verbose=False
        ).input_ids

    def _forward(self, batch: JudgeBatch) -> Sequence[torch.Tensor] | torch.Tensor:
        raise NotImplementedError

    def _run(self, inputs: Sequence[JudgeInput]) -> list[Values]:
        cache = OutputCache(
            f"{type(self).__name__}{self._outputs} {self.identity} {self._max_tokens}",
            enabled=self._options.cache,
        )
        unique = list(dict.fromkeys(inputs))
        outputs = cache.get(unique)
        encoded = {texts: self._encode(texts) for texts in unique if texts not in outputs}
        lengths = {texts: len(each["input_ids"]) for texts, each in encoded.items()}
        budget = self._options.batch_tokens or (1024 if self._device.type == "cpu" else 8192)
        with progress_bar(counted=False) as bar, torch.inference_mode():
            task = bar.add_task(f"Scoring with {self.name}", total=sum(lengths.values()))
            for chosen in _batches(lengths, budget):
                results = self._forward(self._padded([encoded[texts] for texts in chosen]))
                outputs.update(zip(chosen, (each.cpu().double().numpy() for each in results), strict=True))
                cache.put((texts, outputs[texts]) for texts in chosen)
                bar.advance(task, sum(lengths[texts] for texts in chosen))
        return [outputs[texts] for texts in inputs]

    def _padded(self, rows: list[Encoded]) -> JudgeBatch:
        """Padded on the right, so that no real token's position depends on its neighbours in the batch."""
        width = max(len(row["input_ids"]) for row in rows)
        batch = {}
        for key in rows[0]:
            filler = (self._tokenizer.pad_token_id or 0) if key == "input_ids" else 0
            padded = [row[key] + [filler] * (width - len(row[key])) for row in rows]
            batch[key] = torch.tensor(padded, device=self._device)
        return batch

    @cached_property
    def _tokenizer(self) -> Any:
        with self._loading():
            return transformers.AutoTokenizer.from_pretrained(self.name, **own_code())

    @cached_property
    def _model(self) -> Any:
        with self._loading():
            model = getattr(transformers, self._auto_class).from_pretrained(
                self.name, dtype=torch.float32, **NO_HUB_KERNELS, **own_code()
            )
        fuse_gelu(model)
        (narrow_products if self._narrow else speed_up_products)(model.to(self._device))
        return model.eval()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        except (OSError, ValueError) as error:
            raise BodebError(
                f"Could not load the scoring model {self.name}: {str(error).splitlines()[0]} "
                "Check the name and the network. `--metrics words` needs no model."
            ) from None


class PairClassifier(JudgeNetwork):
    _auto_class = "AutoModelForSequenceClassification"

    @property
    def labels(self) -> list[str]:
        return [self._config.id2label[index] for index in range(self._config.num_labels)]

    def column(self, label: str) -> int:
        """NLI models order their labels differently, and spell them in several ways."""
        return [each.lower().startswith(label) for each in self.labels].index(True)

    def logits(self, pairs: Sequence[tuple[str, str]]) -> list[Values]:
        # The tokenizer would take an empty second text to mean that there is no pair.
        return self._run([(first, second or " ") for first, second in pairs])

    def _forward(self, batch: JudgeBatch) -> torch.Tensor:
        return self._model(**batch).logits


class Encoder(JudgeNetwork):
    _auto_class = "AutoModel"

    def embed(self, texts: Sequence[str]) -> Values:
        """Unit vectors, one row a text."""
        vectors = np.array(self._run([(text or " ",) for text in texts]), ndmin=2)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if texts else vectors[:0]

    def _forward(self, batch: JudgeBatch) -> torch.Tensor:
        return (self._model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1)


def _batches(lengths: dict[JudgeInput, int], budget: int) -> Iterator[list[JudgeInput]]:
    """Longest first, so that a batch too large for the memory fails at once."""
    ordered = sorted(lengths, key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(ordered):
        size = max(budget // lengths[ordered[start]], 1)
        yield ordered[start : start + size]
        start += size


def _revision(name: str) -> str:
    """A hub model's commit, or a digest of a folder's files, so that a changed model misses the cache."""
    folder = Path(name)
    if not folder.is_dir():
        return Path(str(transformers.utils.cached_file(name, "config.json"))).parent.name[:8]
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.iterdir())]
    return hashlib.sha256(repr(files).encode()).hexdigest()[:8]
