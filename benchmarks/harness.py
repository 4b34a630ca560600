"""What the speed benchmarks share: their flags, their model and data, and timing rivals in turn."""

import os

# As the `bodeb` command does. It must precede torch, and the peers get it too.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("USE_HUB_KERNELS", "NO")  # nothing is downloaded

import argparse
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from bodeb.bayes.placement import find_sites
from bodeb.bayes.posterior import LearnedPosterior
from bodeb.bayes.settings import BayesSettings
from bodeb.models import pretrained
from bodeb.models.folder import CARD, SCALES, ModelCard
from bodeb.support.fast_linear import linear


def parser(description: str, rows: dict[str, Callable[..., None]]) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("rows", nargs="+", choices=rows)
    flags.add_argument(
        "--model", default="openai-community/gpt2", help="a bodeb folder, or a model to add noise to"
    )
    flags.add_argument(
        "--random", metavar="SIZE", help="a random GPT-2, such as 117M, with --model's tokenizer"
    )
    flags.add_argument("--corpus", help="DailyDialog, for the rows that use real text")
    flags.add_argument("--device", default="cpu")
    flags.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    flags.add_argument("--repeats", type=int, default=3)
    return flags


@contextmanager
def bayesian_folder(options: argparse.Namespace) -> Iterator[Path]:
    """A model with BODEB's placement and the paper's starting noise."""
    transformers.logging.set_verbosity_error()
    where = torch.cuda.get_device_name() if options.device.startswith("cuda") else platform.machine()
    print(
        f"{where}, {torch.get_num_threads()} threads, {options.dtype}, torch {torch.__version__}", flush=True
    )
    if (Path(options.model) / SCALES).exists():
        yield Path(options.model)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder, tokenizer = Path(scratch), pretrained.load_tokenizer(options.model)
        torch.manual_seed(0)
        if options.random:
            stock = AutoModelForCausalLM.from_config(
                pretrained.scratch_config(options.random, tokenizer, None)
            )
        else:
            stock = pretrained.load_network(options.model, torch.float32)
        stock.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        posterior = LearnedPosterior(find_sites(stock, BayesSettings(), 0), "mixture", BayesSettings())
        save_file(posterior.stored_scales(), folder / SCALES)
        card = ModelCard(method="bodeb-m", base=options.model, rendering="eos", context_limit=1024)
        (folder / CARD).write_text(card.model_dump_json())
        del stock, posterior
        yield folder


def race(title: str, unit: str, rivals: dict[str, Callable[[int], float]], repeats: int) -> None:
    """Each rival does round n's work and returns how much that was. The first is ours. Warm them up beforehand."""
    rates: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(repeats):
        for name in list(rivals)[:: -1 if number % 2 else 1]:
            _wait()
            start = time.perf_counter()
            work = rivals[name](number)
            _wait()
            rates[name].append(work / (time.perf_counter() - start))
    print(f"\n{title}")
    ours = next(iter(rates.values()))
    for name, theirs in rates.items():
        line = f"  {name:<44}{statistics.median(theirs):10.3f} {unit}/s"
        if theirs is not ours:
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            line += f"   ours is {statistics.median(ratios):.2f}x as fast ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)


def arithmetic_ceiling(options: argparse.Namespace) -> float:
    """FLOP/s of a large matrix product on this device, at its best."""
    size = 2048 if options.device == "cpu" else 8192
    a = torch.randn(size, size, device=options.device, dtype=getattr(torch, options.dtype))
    times = []
    for _ in range(8):
        _wait()
        start = time.perf_counter()
        with torch.inference_mode():
            linear(a, a)
        _wait()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
