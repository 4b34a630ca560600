"""A coordinate of the last hidden state by which a model can raise its own temperature, a token at a time.

The logits are W (g * h) / rms(h). With g[j] = 0, h[j] changes nothing but rms(h), and so divides every logit alike.
One rank of the last layer's adapter is given over to h[j]. The merged weights run as any others do.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from bodeb.models.network import Network
from bodeb.support.errors import BodebError

_GAIN = 1000
"""h[j] must grow to over ten times the state's length, in a hundred updates of 4e-4 to each weight."""
_TOKENS_PROBED = 32


def _parts(stock: Any) -> tuple[Any, Any]:
    decoder = stock.get_decoder()
    return decoder.layers[-1].mlp.down_proj, decoder.norm


def check_has_room(config: Any, name: str) -> None:
    with torch.device("meta"):
        stock = AutoModelForCausalLM.from_config(config)
    try:
        layer, norm = _parts(stock)
        is_bounded = hasattr(stock.get_decoder().layers[-1], "post_feedforward_layernorm")
        fits = isinstance(layer, nn.Linear) and "RMSNorm" in type(norm).__name__ and not is_bounded
    except AttributeError:
        fits = False
    if not fits:
        raise BodebError(
            f"{name}: --method spread needs a last layer that feeds an RMSNorm directly, and {config.model_type} "
            "has none. Give another --base, such as a Llama, Mistral, Qwen or SmolLM."
        )


@torch.no_grad()
def fit_thermostat(network: Network) -> None:
    """On a model whose adapters are new. It starts at rest, and costs the head one of its inputs."""
    layer, norm = _parts(network.stock)
    inputs: list[Tensor] = []
    with (
        layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].float())),
        norm.register_forward_pre_hook(lambda _, given: inputs.append(given[0].float())),
    ):
        places = torch.arange(_TOKENS_PROBED, device=network.device)
        network(places * network.stock.config.vocab_size // len(places), [len(places)], places)
    features, states = inputs
    # The extreme gains belong to coordinates with a job of their own. An ordinary one is not missed.
    at = int(norm.weight.float().abs().cpu().median(0).indices)
    norm.weight[at] = 0
    norm.weight[at] -= norm(torch.ones_like(norm.weight))[at]  # some norms multiply by 1 + weight
    layer.lora_A["default"].weight[0] = 0
    layer.lora_B["default"].weight[at, 0] = _GAIN * (states.norm(dim=-1) / features.abs().sum(-1)).median()
