"""Replies a second with a draw for each context, against transformers' `generate`.

Loading, and making the shared noise, happen once for a model and are not timed.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import torch
from transformers import AutoModelForCausalLM

import bodeb
from bodeb.bayes.scales import StoredScales
from bodeb.corpus import open_corpus
from bodeb.engines.local.request import Request
from bodeb.engines.protocol import Continuation, Sampling
from bodeb.models.folder import SCALES
from bodeb.models.line import Line
from bodeb.models.rendering import Conversation
from bodeb.models.windows import fit_prompt
from bodeb.replying.model import replier_of

CONTEXT, NEW, CAP, PEER_BATCH = 48, 16, 32, 32


class Rivals:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        self.engine = replier_of(bodeb.load(folder, device=options.device, dtype=options.dtype)).engine
        self.stock: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=options.dtype).to(options.device)
        self.ceiling = harness.arithmetic_ceiling(options)
        self.new_tokens = 0

    def ours(
        self, prompts: list[list[int]], new: int, *, exactly: bool, seed: int = 0, mean: bool = False
    ) -> int:
        scheduler = self.engine.scheduler
        vocabulary, sampling = scheduler.sampler.vocabulary, Sampling(noise=float(not mean))
        if exactly:
            scheduler.sampler.vocabulary = replace(vocabulary, ends=frozenset())
        asked, noise = Continuation([], sampling=sampling), sampling.noise * scheduler.runner.is_random
        requests = [
            Request(asked, Line(prompt, seed * 10**6 + number, noise, new, lasting=len(prompts) == 1), 0)
            for number, prompt in enumerate(prompts)
        ]
        for request in requests:
            scheduler.submit(request)
        while scheduler.waiting or scheduler.running:
            scheduler.step()
        if errors := [request.error for request in requests if request.error]:
            raise errors[0]
        rows = [request.rows[0] for request in requests]
        self.new_tokens = sum(len(row.tokens) + (row.finish_reason == "stop") for row in rows)
        scheduler.sampler.vocabulary = vocabulary
        return len(prompts)

    def generate(self, prompts: list[list[int]], new: int, *, exactly: bool, batch: int) -> int:
        end = self.stock.config.eos_token_id
        for start in range(0, len(prompts), batch):
            rows = prompts[start : start + batch]
            width = max(map(len, rows))
            ids = torch.tensor([[end] * (width - len(row)) + row for row in rows], device=self.stock.device)
            mask = torch.tensor(
                [[0] * (width - len(row)) + [1] * len(row) for row in rows], device=ids.device
            )
            stop = {"eos_token_id": None} if exactly else {}
            self.stock.generate(
                ids, attention_mask=mask, max_new_tokens=new, do_sample=False, pad_token_id=end, **stop
            )
        return len(prompts)

    def bound(self, replies: int, context_tokens: int, new_tokens: int) -> str:
        """Replies a second if the means' and the noise's products ran at the ceiling, and all else were free."""
        stock = self.engine.scheduler.runner.network.stock
        head = stock.get_output_embeddings()
        noisy = [layer.layer for layer in self.engine.scheduler.runner.draws.layers._layers]
        last = self.engine.scheduler.runner.network.blocks[-1].mlp

        def weights(module: Any) -> int:
            layers = [
                m for m in module.modules() if getattr(m, "weight", None) is not None and m.weight.ndim == 2
            ]
            return sum(m.weight.numel() * (1 + (m in noisy)) for m in layers)

        every_token = sum(map(weights, self.engine.scheduler.runner.network.blocks)) - weights(last)
        flops = (
            2 * every_token * (context_tokens + new_tokens - replies)
            + 2 * (weights(last) + weights(head)) * new_tokens
        )
        return f"  arithmetic bound {replies * self.ceiling / flops:.1f} replies/s, at {self.ceiling / 1e9:.0f} GFLOP/s"


def random_prompts(count: int) -> list[list[int]]:
    return torch.randint(100, 300, (count, CONTEXT), generator=torch.Generator().manual_seed(0)).tolist()


def draws(rivals: Rivals) -> None:
    on_cpu = rivals.options.device == "cpu"
    prompts = random_prompts(64 if on_cpu else 4096)
    drawing = AutoModelForCausalLM.from_pretrained(rivals.folder, dtype=rivals.options.dtype)
    head = drawing.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.clone())
    drawing.to(rivals.options.device).requires_grad_(False)
    scales = StoredScales(rivals.folder / SCALES)
    drawn = {name: drawing.get_parameter(name) for name in scales.parameter_names()}
    gaussians = [(p, p.clone(), scales.sigma(name, p).to(p)) for name, p in drawn.items()]

    def one_at_a_time(_: int) -> int:
        deterministic, rivals.stock = rivals.stock, drawing
        for prompt in prompts[:4]:
            for weight, mean, sigma in gaussians:
                weight.normal_().mul_(sigma).add_(mean)
            rivals.generate([prompt], NEW, exactly=True, batch=1)
        rivals.stock = deterministic
        return 4

    rivals.ours(prompts[: 2 if on_cpu else 512], 2, exactly=True)
    one_at_a_time(0)
    harness.race(
        f"{CONTEXT} context tokens and {NEW} new",
        "replies",
        {
            "a draw per context": lambda n: rivals.ours(prompts, NEW, exactly=True, seed=n),
            "draw all weights, then generate": one_at_a_time,
            "our engine at the mean": lambda _: rivals.ours(prompts, NEW, exactly=True, mean=True),
        },
        rivals.options.repeats,
    )
    print(rivals.bound(1, CONTEXT, NEW))


def corpus(rivals: Rivals) -> None:
    """The contexts are dealt out over the rounds, so that together they cover the sample once."""
    options = rivals.options
    contexts = open_corpus(options.corpus).contexts("test", options.contexts)
    rendered = rivals.engine.renderer.render([Conversation(c.turns, awaits_reply=True) for c in contexts])
    prompts = [fit_prompt(one, 1024 - CAP)[0] for one in rendered]
    size = -(-len(prompts) // options.repeats)
    shares = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    written = []

    def ours(n: int) -> int:
        count = rivals.ours(shares[n], CAP, exactly=False)
        written.append(rivals.new_tokens)
        return count

    rivals.ours(prompts[:2], 2, exactly=False)
    rivals.generate(prompts[:2], 2, exactly=False, batch=2)
    peer = {"exactly": False, "batch": PEER_BATCH}
    runs = {
        "a draw per context": ours,
        f"deterministic generate, batch {PEER_BATCH}": lambda n: rivals.generate(shares[n], CAP, **peer),
    }
    if options.also_sorted:
        runs["the same, contexts sorted by length"] = lambda n: rivals.generate(
            sorted(shares[n], key=len), CAP, **peer
        )
    harness.race(f"{len(prompts):,} test contexts, at most {CAP} new tokens", "replies", runs, len(shares))
    print(rivals.bound(len(prompts), sum(map(len, prompts)), sum(written)))


def chat(rivals: Rivals) -> None:
    prompts = random_prompts(1)
    runs = {
        "one reply from a fresh draw": lambda n: rivals.ours(prompts, NEW, exactly=True, seed=n),
        "deterministic generate": lambda _: rivals.generate(prompts, NEW, exactly=True, batch=1),
    }
    for run in runs.values():
        run(99)
    harness.race(
        f"One reply: {CONTEXT} context tokens and {NEW} new", "replies", runs, 5 * rivals.options.repeats
    )


ROWS = {"draws": draws, "corpus": corpus, "chat": chat}

if __name__ == "__main__":
    flags = harness.parser(__doc__, ROWS)
    flags.add_argument("--contexts", type=int, default=1000)
    flags.add_argument("--also-sorted", action="store_true", help="also time the peer on sorted contexts")
    arguments = flags.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # or `generate` would plan a kernel for every new length
    with harness.bayesian_folder(arguments) as model_folder:
        both = Rivals(model_folder, arguments)
        for row_name in arguments.rows:
            ROWS[row_name](both)
