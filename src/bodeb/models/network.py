"""A stock Hugging Face causal LM, run on sequences laid end to end.

Architectures in `_PACKABLE` have their attention routed to an `Attention` of ours. Any other runs as it is,
padded in training and a reply at a time in generation.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import AttentionInterface, PreTrainedModel

from bodeb.models.attention import Attention, AttentionLayer, Sequences
from bodeb.support.networks import fuse_gelu

_PACKABLE = {
    "gpt2",
    "llama",
    "qwen2",
    "qwen3",
    "mistral",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt_neox",
    "falcon",
}


class _Route:
    """Shared by a network's attention modules. It outlives a pass, for a checkpointed backward to find."""

    attention: Attention


def _routed_attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **given: Any
) -> tuple[Tensor, None]:
    layer = AttentionLayer(
        module.layer_idx,
        given.get("scaling"),
        given.get("dropout", 0.0),
        given.get("sliding_window"),
        given.get("softcap"),
    )
    # Under autocast, rotary embeddings leave queries and keys in a wider type than the values.
    return module.bodeb_route.attention(layer, q[0].to(v.dtype), k[0].to(v.dtype), v[0])[None], None


AttentionInterface.register("bodeb", _routed_attention)


class Network(nn.Module):
    def __init__(self, stock: PreTrainedModel) -> None:
        super().__init__()
        self.stock: Any = stock
        config = stock.config
        self.packs = config.model_type in _PACKABLE and not getattr(config, "alibi", False)
        self._route = _Route()
        self._wanted: Tensor | None = None
        modules: list[Any] = list(stock.modules())
        fuse_gelu(stock)
        self.blocks = [
            module for module in modules if type(module).__name__ in (stock._no_split_modules or ())
        ]
        if self.packs:
            config._attn_implementation = "bodeb"
            for module in modules:
                if hasattr(module, "layer_idx"):
                    module.bodeb_route = self._route
            self._last_feed_forward = self.blocks[-1].mlp.forward
            self.blocks[-1].mlp.forward = self._feed_forward_where_wanted

    @property
    def device(self) -> torch.device:
        return self.stock.device

    def _feed_forward_where_wanted(self, x: Tensor) -> Tensor:
        """Nothing attends to the last block's output, so only the positions that get logits need it."""
        wanted = self._wanted
        if wanted is None or len(wanted) == x.shape[1]:
            return self._last_feed_forward(x)
        result = self._last_feed_forward(x.index_select(1, wanted))
        return result.new_zeros(x.shape).index_copy_(1, wanted, result)

    def adding(self, vectors: Tensor) -> RemovableHandle:
        """A context in which (tokens, width) vectors are added to the input embeddings."""
        return self.stock.get_input_embeddings().register_forward_hook(
            lambda _, __, embedded: embedded + vectors
        )

    def run(
        self, ids: Tensor, positions: Tensor, attention: Attention, wanted: Tensor | None = None
    ) -> Tensor:
        """Logits (len(wanted), vocabulary) after the tokens at the ascending indices `wanted`, or after all."""
        self._route.attention, self._wanted = attention, wanted
        keep = 0 if wanted is None else wanted
        output = self.stock(
            input_ids=ids[None], position_ids=positions[None], logits_to_keep=keep, use_cache=False
        )
        return output.logits.squeeze(0)

    def forward(self, ids: Tensor, lengths: list[int], wanted: Tensor) -> Tensor:
        """The same for whole sequences of these lengths."""
        sequences = Sequences(lengths, ids.device)
        if self.packs:
            return self.run(ids, sequences.positions, sequences, wanted)
        # Padding on the right is invisible to a causal model, whatever its id.
        padded = nn.utils.rnn.pad_sequence(list(ids.split(lengths)), batch_first=True)
        logits = self.stock(input_ids=padded, use_cache=False).logits
        return logits[sequences.owners[wanted], sequences.positions[wanted]]
