"""The two networks that `coherence` consults. Both are fixed, and neither is the system being judged."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from bodeb.scoring.measurement import Values
from bodeb.scoring.networks import Encoded, JudgeBatch, JudgeNetwork
from bodeb.scoring.output_cache import JudgeInput


class LanguageModel(JudgeNetwork):
    _auto_class = "AutoModelForCausalLM"
    _outputs = "/tokens"

    def log_likelihoods(self, pairs: Sequence[tuple[str, str]]) -> list[Values]:
        """For each pair of a prefix and its continuation, the log-probability of each token of the latter."""
        return self._run(pairs)

    def token_ends(self, continuation: str) -> list[int]:
        """Where in the text each of those tokens ends."""
        found = self._tokenizer(
            continuation,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        return [end for _, end in found.offset_mapping[: self._max_tokens]]

    def _encode(self, texts: JudgeInput) -> Encoded:
        prefix, continuation = (self._ids(text) for text in texts)
        prefix = [self._tokenizer.eos_token_id, *prefix[-self._max_tokens :]]
        continuation = continuation[: self._max_tokens]
        # Position i predicts token i + 1, so the last token is a target only.
        return {
            "input_ids": prefix + continuation[:-1],
            "targets": prefix[1:] + continuation,
            "scored": [0] * (len(prefix) - 1) + [1] * len(continuation),
        }

    def _forward(self, batch: JudgeBatch) -> Sequence[torch.Tensor]:
        # Padding is on the right, where causal attention never looks, so no mask is needed.
        hidden = self._model.base_model(batch["input_ids"], use_cache=False).last_hidden_state
        scored = batch["scored"].bool()
        logits = self._model.get_output_embeddings()(hidden[scored])  # the head is a third of the work
        losses = torch.nn.functional.cross_entropy(logits, batch["targets"][scored], reduction="none")
        return (-losses).split(scored.sum(dim=1).tolist())


class YesNoModel(JudgeNetwork):
    """An instruction-tuned encoder-decoder, read at the first token of its answer."""

    _auto_class = "AutoModelForSeq2SeqLM"
    _outputs = "/states"

    def read(self, questions: Sequence[str]) -> tuple[Values, Values]:
        """The log-odds of "yes", and a row of hidden states for each question.

        The row is the decoder's state two thirds of the way up, then the mean of the encoder's last states.
        """
        outputs = np.array(self._run([(question,) for question in questions]) or np.empty((0, 1)))
        return outputs[:, 0], outputs[:, 1:]

    def _encode(self, texts: JudgeInput) -> Encoded:
        # The question comes last, so an over-long prompt loses its beginning.
        ids = [*self._ids(texts[0])[-self._max_tokens :], self._tokenizer.eos_token_id]
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}

    @cached_property
    def _answers(self) -> list[list[int]]:
        return [[self._ids(word)[0] for word in spellings] for spellings in (("yes", "Yes"), ("no", "No"))]

    def _forward(self, batch: JudgeBatch) -> torch.Tensor:
        start = torch.full_like(batch["input_ids"][:, :1], self._model.config.decoder_start_token_id)
        found = self._model(**batch, decoder_input_ids=start, use_cache=False, output_hidden_states=True)
        yes, no = (found.logits[:, 0, ids].logsumexp(dim=1, keepdim=True) for ids in self._answers)
        decoded = found.decoder_hidden_states[2 * len(found.decoder_hidden_states) // 3][:, 0]
        mask = batch["attention_mask"][..., None]
        encoded = (found.encoder_last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)
        return torch.cat([yes - no, decoded, encoded], dim=1)
