"""The two networks that `coherence` consults. Both are fixed, and neither is the system being judged."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from bodeb.scoring.measurement import Values
from bodeb.scoring.networks import Batch, Encoded, Network
from bodeb.scoring.output_cache import Texts


class LanguageModel(Network):
    _auto_class = "AutoModelForCausalLM"

    def log_likelihoods(self, pairs: Sequence[tuple[str, str]]) -> tuple[Values, Values]:
        """For each pair: log p(continuation | prefix), and how many tokens that sums over."""
        totals, counts = np.reshape(self._run(pairs), (-1, 2)).T
        return totals, counts

    def _encode(self, texts: Texts) -> Encoded:
        prefix, continuation = (self._ids(text) for text in texts)
        prefix = [self._tokenizer.eos_token_id, *prefix[-self._max_tokens :]]
        continuation = continuation[: self._max_tokens]
        # Position i predicts token i + 1, so the last token is a target only.
        return {
            "input_ids": prefix + continuation[:-1],
            "targets": prefix[1:] + continuation,
            "scored": [0] * (len(prefix) - 1) + [1] * len(continuation),
        }

    def _forward(self, batch: Batch) -> torch.Tensor:
        # Padding is on the right, where causal attention never looks, so no mask is needed.
        hidden = self._model.base_model(batch["input_ids"], use_cache=False).last_hidden_state
        scored = batch["scored"].bool()
        logits = self._model.get_output_embeddings()(hidden[scored])  # the head is a third of the work
        log_probabilities = hidden.new_zeros(scored.shape)
        log_probabilities[scored] = -torch.nn.functional.cross_entropy(
            logits, batch["targets"][scored], reduction="none"
        )
        return torch.stack([log_probabilities.sum(dim=1), scored.sum(dim=1)], dim=1)


class YesNoModel(Network):
    """An instruction-tuned encoder-decoder, read at the first token of its answer."""

    _auto_class = "AutoModelForSeq2SeqLM"

    def log_odds(self, questions: Sequence[str]) -> Values:
        return np.reshape(self._run([(question,) for question in questions]), -1)

    def _encode(self, texts: Texts) -> Encoded:
        # The question comes last, so an over-long prompt loses its beginning.
        ids = [*self._ids(texts[0])[-self._max_tokens :], self._tokenizer.eos_token_id]
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}

    @cached_property
    def _answers(self) -> list[list[int]]:
        return [[self._ids(word)[0] for word in spellings] for spellings in (("yes", "Yes"), ("no", "No"))]

    def _forward(self, batch: Batch) -> torch.Tensor:
        start = torch.full_like(batch["input_ids"][:, :1], self._model.config.decoder_start_token_id)
        logits = self._model(**batch, decoder_input_ids=start, use_cache=False).logits[:, 0]
        yes, no = (logits[:, ids].logsumexp(dim=1, keepdim=True) for ids in self._answers)
        return yes - no
