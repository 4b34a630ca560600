"""An estimate of a run's peak memory, made from the model's shapes before its weights are loaded."""

from pathlib import Path
from typing import Any

import psutil
import torch

from bodeb.bayes.linear import is_linear
from bodeb.bayes.placement import find_sites
from bodeb.bayes.settings import BayesSettings
from bodeb.models.methods import METHODS
from bodeb.models.pretrained import auto_class
from bodeb.support.errors import BodebError
from bodeb.support.networks import own_code
from bodeb.support.terminal import log
from bodeb.training.hardware import Hardware
from bodeb.training.settings import TrainingSettings

_GB = 1e9
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _estimate(
    config: Any, settings: TrainingSettings, bayes: BayesSettings | None, hardware: Hardware, tokens: int
) -> tuple[float, float]:
    """The bytes of weights, scales, gradients and optimiser state; and of one pass's activations and logits."""
    with torch.device("meta"):
        try:
            shapes = auto_class(config).from_config(config, **own_code())
        except ValueError:
            raise BodebError(
                f"{settings.base}: not a causal language model. Choose another --base."
            ) from None
    weights = sum(p.numel() for p in shapes.parameters())
    sizes = [site.layer.weight.numel() for site in find_sites(shapes, bayes, settings.seed)] if bayes else [0]
    head = shapes.get_output_embeddings()
    widths = sum(
        sum(layer.weight.shape) for layer in shapes.modules() if is_linear(layer) and layer is not head
    )
    number, shards = hardware.dtype.itemsize, hardware.count if hardware.shards else 1
    # What is trained costs 16 bytes: itself, its gradient and Adam's two moments.
    if settings.lora_rank:
        held, drawn = (number * weights + 16 * settings.lora_rank * widths) / shards, number * sum(sizes)
    else:  # the prior's centres are not sharded
        held, drawn = 16 * (weights + sum(sizes)) / shards + 4 * sum(sizes), 8 * sum(sizes)
    # Autograd keeps about 1.5 numbers a token for each input and output of a linear layer.
    in_blocks = 1.5 * number * widths * tokens + drawn
    if settings.activation_checkpointing:
        in_blocks *= min(1.0, 2 / getattr(config.get_text_config(), "num_hidden_layers", 1))
    copies_of_logits = 1 if hardware.device.type == "cpu" else 3.5
    return held, in_blocks + 4 * copies_of_logits * tokens * len(head.weight) + 12 * max(sizes)


def _capacity(device: torch.device) -> tuple[float, float]:
    """Free and total bytes."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)
    memory = psutil.virtual_memory()
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    total = min(memory.total, int(limit)) if limit.isdigit() else memory.total
    return min(memory.available, total), total


def advice(settings: TrainingSettings) -> str:
    """The savings that these settings have not taken yet."""
    if METHODS[settings.method].baseline:
        return "Try a lower --micro-batch-tokens and --context-limit, or a smaller model."
    options = {
        "--lora-rank 16": not settings.lora_rank and not settings.scratch,
        "--dtype bfloat16": settings.lora_rank and settings.dtype != "bfloat16",
        "--activation-checkpointing": not settings.activation_checkpointing,
        "a lower --micro-batch-tokens and --context-limit": True,
        "--shard over several devices": not settings.shard,
    }
    return f"Try {', '.join(option for option, open_ in options.items() if open_)}, or a smaller model."


def check_fit(
    config: Any, settings: TrainingSettings, bayes: BayesSettings | None, hardware: Hardware, longest: int
) -> None:
    """Refuse a run whose weights alone cannot fit, and warn of one that probably will not."""
    device = hardware.device
    tokens = max(longest, min(hardware.micro_batch_tokens, settings.batch_tokens + longest // 2))
    held, passing = _estimate(config, settings, bayes, hardware, tokens)
    peak, (free, total) = held + passing, _capacity(device)
    summary = f"Training needs about {peak / _GB:.1f} GB on {device}, where {free / _GB:.1f} GB is free."
    if held > total:
        raise BodebError(f"{settings.scratch or settings.base} does not fit. {summary} {advice(settings)}")
    if peak > free:
        log.warning("%s %s", summary, advice(settings))
    else:
        log.info(summary)
