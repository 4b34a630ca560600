"""From a model's name or folder to a `LocalEngine`."""

import hashlib
from pathlib import Path
from typing import Any

import psutil
import torch

from bodeb.baselines import class_of
from bodeb.baselines.cvae import Cvae
from bodeb.bayes.draws import Draws
from bodeb.engines.local.engine import LocalEngine
from bodeb.engines.local.runner import BlockRunner
from bodeb.engines.local.sampler import Sampler
from bodeb.engines.local.scheduler import Runner, Scheduler
from bodeb.engines.local.stepped import BaselineRunner, StockRunner
from bodeb.engines.local.vocabulary import Vocabulary
from bodeb.engines.settings import LoadingSettings
from bodeb.models import pretrained
from bodeb.models.folder import ModelCard, read_card
from bodeb.models.methods import METHODS, method_of
from bodeb.models.network import Network
from bodeb.models.rendering import Renderer
from bodeb.models.stored_scales import open_scales
from bodeb.support.errors import BodebError
from bodeb.support.fast_linear import speed_up_products
from bodeb.support.int8 import quantize
from bodeb.support.networks import choose_device


def load_engine(
    source: str | Path, loading: LoadingSettings, *, serving: bool = False, card: ModelCard | None = None
) -> LocalEngine:
    """A `card` stands in for the folder's own."""
    name, folder = str(source), Path(source)
    device, card = choose_device(loading.device), card or read_card(folder)
    method = method_of(card, folder) if card else METHODS["finetune"]
    if loading.dtype == "int8" and (device.type != "cpu" or method.baseline):
        raise BodebError(
            "--dtype int8 is for causal language models on a CPU. Leave it out, or add --device cpu."
        )
    renderer = Renderer.of(pretrained.load_tokenizer(name), card)
    limit = loading.context_limit or (card.context_limit if card else None)
    runner: Runner
    if card and method.baseline:
        baseline: Any = class_of(card.method).open(folder, card).to(device).eval().requires_grad_(False)
        size, ends, weights, limit = baseline.shape.vocabulary, None, "", limit or card.context_limit
        if isinstance(baseline, Cvae):
            network = baseline.network
            limit = pretrained.whole_window(network.stock.config, limit)
            runner = BlockRunner(network, None, _cache_bytes(loading, device), limit, baseline)
        else:
            runner = BaselineRunner(baseline)
    else:
        wanted = loading.dtype or ("float32" if device.type == "cpu" else "auto")
        stock: Any = pretrained.load_network(name, "auto" if wanted == "int8" else wanted)
        config, size = stock.config, len(stock.get_output_embeddings().weight)
        ends, limit = stock.generation_config.eos_token_id, pretrained.whole_window(config, limit)
        weights = _fingerprint(stock) + "/int8" * (wanted == "int8")
        baseline, network = None, Network(stock, limit).to(device).requires_grad_(False).eval()
        (quantize if wanted == "int8" else speed_up_products)(stock)
        # The card names a run's replies files, so it stays the same whatever the limit.
        usual = pretrained.choose_context_limit(config, None)
        card = card or ModelCard(method="finetune", base=name, rendering=renderer.style, context_limit=usual)
        scales = open_scales(folder, card, network.stock) if method.prior else None
        draws = Draws(network.stock, scales, int8=loading.dtype == "int8") if scales else None
        if network.packs:
            runner = BlockRunner(network, draws, _cache_bytes(loading, device), limit)
        else:
            runner = StockRunner(network, draws)
    if serving and isinstance(runner, BlockRunner):
        runner.favour_latency()
    texts = renderer.token_texts()
    vocabulary = Vocabulary.of(texts, renderer.end_tokens(texts, ends), size, device)
    return LocalEngine(Scheduler(runner, Sampler(vocabulary), baseline), renderer, card, limit, weights)


def _fingerprint(stock: Any) -> str:
    """Of the type, and of about a thousand values spread over each tensor."""
    digest = hashlib.sha256(str(stock.dtype).encode())
    for weight in stock.parameters():
        digest.update(weight.detach().flatten()[:: weight.numel() // 1024 | 1].float().numpy().tobytes())
    return digest.hexdigest()


def _cache_bytes(loading: LoadingSettings, device: torch.device) -> int:
    if loading.cache_memory:
        return int(loading.cache_memory * 1e9)
    return (
        torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    ) // 4
