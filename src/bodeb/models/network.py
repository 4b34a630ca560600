"""A stock Hugging Face causal LM, run on sequences laid end to end.

An architecture that allows it has its attention routed to an `Attention` of ours. Any other runs as it is,
padded in training and a reply at a time in generation.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import AttentionInterface, PreTrainedModel

from bodeb.models.attention import Attention, AttentionLayer, Sequences, Tree
from bodeb.models.packing import logits_alone, may_pack, packs_alike
from bodeb.support.networks import fuse_gelu, text_modules


class _Route:
    """Shared by a network's attention modules. It outlives a pass, for a checkpointed backward to find."""

    attention: Attention


def _routed_attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **given: Any
) -> tuple[Tensor, None]:
    if any(given.get(name) is not None for name in ("s_aux", "position_bias")):
        raise NotImplementedError("attention sinks and biases")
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
    def __init__(self, stock: PreTrainedModel, window: int = 0, *, as_tree: bool = False) -> None:
        """`window` is the longest sequence to come, where that is known. `as_tree` suits sequences that begin alike."""
        super().__init__()
        self._as_tree = as_tree
        self.stock: Any = stock
        self._route = _Route()
        self._wanted: Tensor | None = None
        fuse_gelu(stock)
        modules, kinds = list(text_modules(stock).values()), stock._no_split_modules or ()
        self.blocks = [module for module in modules if type(module).__name__ in kinds]
        training = stock.training
        stock.eval()
        self.packs = may_pack(stock.config.get_text_config(), window) and self._try_packing(modules)
        stock.train(training)

    def _try_packing(self, modules: list[Any]) -> bool:
        config, alone = self.stock.config.get_text_config(), logits_alone(self.stock)
        own, config._attn_implementation = config._attn_implementation, "bodeb"
        for module in modules:
            if hasattr(module, "layer_idx"):
                module.bodeb_route = self._route
        if self.blocks and (last := getattr(self.blocks[-1], "mlp", None)):
            self._last_feed_forward, last.forward = last.forward, self._feed_forward_where_wanted
        packs = packs_alike(self.stock, self.run, alone)
        config._attn_implementation, self._wanted = "bodeb" if packs else own, None
        return packs

    @property
    def device(self) -> torch.device:
        return self.stock.device

    def _feed_forward_where_wanted(self, x: Tensor, *more: Any, **named: Any) -> Tensor:
        """Nothing attends to the last block's output, so only the positions that get logits need it."""
        wanted = self._wanted
        if wanted is None or len(wanted) == x.shape[1]:
            return self._last_feed_forward(x, *more, **named)
        result = self._last_feed_forward(x.index_select(1, wanted), *more, **named)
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
        if self.packs and self._as_tree:
            tree = Tree(ids, lengths)
            nodes, places = tree.of_tokens[wanted].unique(return_inverse=True)
            return self.run(tree.ids, tree.positions, tree, nodes).index_select(0, places)
        sequences = Sequences(lengths, ids.device)
        if self.packs:
            return self.run(ids, sequences.positions, sequences, wanted)
        # Padding on the right is invisible to a causal model, whatever its id.
        padded = nn.utils.rnn.pad_sequence(list(ids.split(lengths)), batch_first=True)
        logits = self.stock(input_ids=padded, use_cache=False).logits
        return logits[sequences.owners[wanted], sequences.positions[wanted]]
