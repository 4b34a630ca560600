"""Which layers become Bayesian (section 3.1, Table 4) and how wide each starts (equations 4 to 7)."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from torch import Tensor
from transformers import PreTrainedModel

from bodeb.bayes.linear import Layer, is_linear
from bodeb.bayes.settings import BayesSettings, Role
from bodeb.support.errors import BodebError
from bodeb.support.networks import text_modules
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log

# The last part of a module's name, in GPT-2; Llama, Qwen, Mistral and Gemma; GPT-NeoX and Falcon; and others.
_KNOWN_NAMES: dict[Role, tuple[str, ...]] = {
    "attn": ("c_attn", "q_proj", "k_proj", "v_proj", "query_key_value", "qkv_proj"),
    "fc": (
        "c_fc",
        "gate_proj",
        "up_proj",
        "dense_h_to_4h",
        "gate_up_proj",
        "fc1",
        "w1",
        "w3",
        "input_linear",
    ),
    "proj": (
        "c_proj",
        "o_proj",
        "down_proj",
        "dense",
        "dense_4h_to_h",
        "out_proj",
        "fc2",
        "w2",
        "output_linear",
    ),
}


@dataclass(frozen=True)
class Site:
    name: str
    layer: Layer
    role: Role
    position: float
    """The paper's `pos`: 1 in the first block."""
    blocks: int

    @property
    def means(self) -> dict[str, Tensor]:
        """Its "weight", and its "bias" if it has one."""
        return {kind: mean for kind in ("weight", "bias") if (mean := getattr(self.layer, kind)) is not None}


def _block_of(name: str) -> int | None:
    return next((int(part) for part in name.split(".") if part.isdigit()), None)


def _globs(role: Role, settings: BayesSettings) -> list[str]:
    given = [p.removeprefix(f"{role}=") for p in settings.layer_pattern if p.startswith(f"{role}=")]
    return given or [f"*.{name}" for name in _KNOWN_NAMES[role]]


def _has_experts(network: PreTrainedModel) -> bool:
    """transformers stacks a block's experts in one tensor, which is no linear layer."""
    return any(".experts." in name and weight.ndim == 3 for name, weight in network.named_parameters())


@cache
def _note_experts() -> None:
    log.info("This model's feed-forward layers are mixtures of experts, and get no weight noise.")


def find_sites(network: PreTrainedModel, settings: BayesSettings, seed: int) -> list[Site]:
    """The layers to make Bayesian, in the network's order. The seed decides which blocks are chosen."""
    layers = {name: module for name, module in text_modules(network).items() if is_linear(module)}
    block_of = {name: block for name in layers if (block := _block_of(name)) is not None}
    blocks = max(block_of.values(), default=0) + 1
    sites: dict[str, Site] = {}
    for role in settings.layers:
        if role == "head":
            names = [name for name, layer in layers.items() if layer is network.get_output_embeddings()]
        else:
            globs = _globs(role, settings)
            names = [name for name in block_of if any(fnmatchcase(name, glob) for glob in globs)]
        if not names and role == "fc" and len(settings.layers) > 1 and _has_experts(network):
            _note_experts()
        elif not names:
            examples = ", ".join(name for name, block in block_of.items() if block == 0)
            raise BodebError(
                f"no {role} layer was found in this {network.config.model_type} model. Name it with "
                f"--layer-pattern '{role}=GLOB', or leave it out of --layers. The first block has: {examples}"
            )
        for name in names:
            if role == "head":
                sites[name] = Site(name, layers[name], role, settings.head_position, blocks)
            elif derive_seed("block", seed, block_of[name]) / 2**63 < settings.block_probability:
                sites[name] = Site(name, layers[name], role, block_of[name] + 1, blocks)
    if not sites:
        raise BodebError("no block was chosen. Raise --block-probability or try another --seed.")
    return [sites[name] for name in layers if name in sites]


def initial_ratio(site: Site, kind: str, settings: BayesSettings) -> float:
    """sigma / |value| at the start, for the site's "weight" or "bias" (Table 6 has the schedules)."""
    flat = {"none": ("weight", "bias"), "weights-only": ("bias",), "bias-only": ("weight",)}
    if kind in flat.get(settings.schedule, ()):
        return settings.alpha
    if settings.schedule == "opposite" and site.role != "head":
        return settings.alpha / (site.blocks + 1 - site.position)
    return settings.alpha / site.position
