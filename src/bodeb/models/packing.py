"""Whether a network gives the same logits on sequences laid end to end. It is tried, whatever its family."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bodeb.models.attention import Attention, AttentionLayer, Sequences

PackedPass = Callable[[Tensor, Tensor, Attention, Tensor], Tensor]

_PLAIN_LAYERS = {"attention", "full_attention", "sliding_attention"}
_IDS = [5, 3, 7, 4]


def steady_positions(config: Any) -> int | None:
    """LongRoPE turns every token of a pass differently once any of them lies beyond this many positions."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def may_pack(config: Any, window: int) -> bool:
    """What a few tokens cannot show."""
    kinds = set(getattr(config, "layer_types", None) or ())
    return kinds <= _PLAIN_LAYERS and window <= (steady_positions(config) or window)


@torch.no_grad()
def logits_alone(stock: Any) -> Tensor:
    return stock(input_ids=torch.tensor([_IDS], device=stock.device), use_cache=False).logits[0].float()


@torch.no_grad()
def packs_alike(stock: Any, run: PackedPass, alone: Tensor) -> bool:
    """Read the same tokens after another sequence. Every layer must attend once, with keys of one shape."""
    config, seen = stock.config.get_text_config(), list[tuple[AttentionLayer, torch.Size]]()
    ids, sequences = torch.tensor([9, 8, 6, *_IDS], device=stock.device), Sequences([3, 4], stock.device)

    def attention(layer: AttentionLayer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        seen.extend((layer, each.shape) for each in (k, v))
        return sequences(layer, q, k, v)

    try:
        packed = run(ids, sequences.positions, attention, sequences.owners.nonzero()[:, 0])
        error = (packed - alone).norm() / alone.norm()
    except Exception:  # whatever an architecture makes of arguments that it was not written for
        return False
    kinds = getattr(config, "layer_types", None)
    slides = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None)
    return (
        [layer.index for layer, _ in seen[::2]] == list(range(config.num_hidden_layers))
        and len({shape for _, shape in seen}) == 1
        and (not slides or any(layer.window for layer, _ in seen))  # or the window is only in its own mask
        and bool(error < (1e-3 if stock.dtype == torch.float32 else 0.25))
    )
