"""From a model's name or folder to a `Replier`."""

import hashlib
from copy import deepcopy
from pathlib import Path
from typing import Any

import psutil
import torch

from bodeb.bayes.draws import Draws
from bodeb.engine.runner import BlockRunner
from bodeb.engine.sampler import Sampler
from bodeb.engine.scheduler import Runner, Scheduler
from bodeb.engine.settings import LoadingSettings
from bodeb.engine.stepped import BaselineRunner, StockRunner
from bodeb.engine.vocabulary import Vocabulary
from bodeb.models import baselines, pretrained
from bodeb.models.folder import ModelCard, read_card
from bodeb.models.methods import METHODS, method_of
from bodeb.models.network import Network
from bodeb.models.protocol import Conditioned
from bodeb.models.rendering import Renderer
from bodeb.models.stored_scales import open_scales
from bodeb.replying.replier import Replier
from bodeb.replying.stored_decoding import check_decoding
from bodeb.support.errors import BodebError
from bodeb.support.fast_linear import speed_up_products
from bodeb.support.int8 import quantize
from bodeb.support.networks import choose_device


def load_replier(
    source: str | Path, loading: LoadingSettings, *, serving: bool = False, card: ModelCard | None = None
) -> Replier:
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
        baseline, limit = baselines.load(folder, card, device), limit or card.context_limit
        size, ends, weights = baseline.vocabulary_size, None, ""
        if isinstance(baseline, Conditioned):
            network = baseline.language_model()
            limit = pretrained.whole_window(network.stock.config, limit)
            runner = BlockRunner(network, None, _cache_bytes(loading, device), limit, baseline)
        else:
            runner = BaselineRunner(baseline)
    else:
        wanted = loading.dtype or ("float32" if device.type == "cpu" else "auto")
        stock: Any = pretrained.load_network(name, "auto" if wanted == "int8" else wanted)
        config, size, ends = (
            stock.config,
            len(stock.get_output_embeddings().weight),
            stock.generation_config.eos_token_id,
        )
        limit, weights = (
            pretrained.whole_window(config, limit),
            _fingerprint(stock) + "/int8" * (wanted == "int8"),
        )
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
    check_decoding(folder, card)
    if serving and isinstance(runner, BlockRunner):
        runner.favour_latency()
    texts = renderer.token_texts()
    vocabulary = Vocabulary.of(texts, renderer.end_tokens(texts, ends), size, device)
    return Replier(Scheduler(runner, Sampler(vocabulary), baseline), renderer, card, limit, weights)


def replier_beside(model: Any, tokenizer: Any) -> Replier:
    """For a model that someone else has loaded, at its mean. It shares the weights, and changes nothing in `model`."""
    if not (isinstance(model, torch.nn.Module) and hasattr(tokenizer, "backend_tokenizer")):
        raise BodebError("give a causal language model and its tokenizer, as transformers loaded them.")
    shared: dict[int, Any] = {id(each): torch.nn.Parameter(each.data, False) for each in model.parameters()}
    stock: Any = deepcopy(model, shared).eval()
    card = read_card(Path(stock.name_or_path)) if stock.name_or_path else None
    renderer, limit = Renderer.of(tokenizer, card), pretrained.whole_window(stock.config)
    card = card or ModelCard(
        method="finetune", base=stock.name_or_path, rendering=renderer.style, context_limit=limit
    )
    network = Network(stock, limit)
    memory = _cache_bytes(LoadingSettings(), network.device)
    runner = BlockRunner(network, None, memory, limit) if network.packs else StockRunner(network, None)
    texts, size = renderer.token_texts(), len(stock.get_output_embeddings().weight)
    ends = renderer.end_tokens(texts, stock.generation_config.eos_token_id)
    vocabulary = Vocabulary.of(texts, ends, size, network.device)
    return Replier(Scheduler(runner, Sampler(vocabulary)), renderer, card, limit)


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
