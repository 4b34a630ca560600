"""Training speed on the same dialogues: `bodeb-m` against `finetune`, a pair an example, and TRL's trainer.

Every rival uses fused AdamW, clipping, the model's own dropout and the same arithmetic. `trl` needs
`pip install trl`.
"""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from bodeb.corpus import open_corpus
from bodeb.models.methods import settings_for
from bodeb.models.pretrained import load_config, load_network, load_tokenizer
from bodeb.models.rendering import Renderer
from bodeb.training.batches import by_tokens
from bodeb.training.hardware import Hardware
from bodeb.training.language_objective import LanguageObjective, scored_tokens
from bodeb.training.objective import Stage
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import Sequence, reply_starts, tokenise
from bodeb.training.trainer import Trainer

RATE, PAIRS_AN_UPDATE = 1e-5, 16


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = str(folder), options
        self.tokenizer = load_tokenizer(self.folder)
        self.renderer = Renderer(self.tokenizer, "eos")
        self.store = tokenise(open_corpus(options.corpus), "train", self.renderer, 1024, None)

    def updates(self, tokens: int) -> list[list[Sequence]]:
        """One for each round."""
        stream = by_tokens(self.store, tokens, 0)
        return [next(stream).read() for _ in range(self.options.repeats)]

    def ours(self, method: str, updates: list[list[Sequence]]) -> Callable[[int], int]:
        settings = TrainingSettings(method=method, device=self.options.device, dtype=self.options.dtype)
        stock = load_network(self.folder, torch.float32)
        hardware = Hardware(settings)
        objective = LanguageObjective(stock, settings, settings_for(method, None), hardware, kl_weight=1e-6)
        trainer = Trainer(objective, settings, hardware)
        trainer.update(self.warm_up(updates), Stage(0, RATE))

        def run(n: int) -> int:
            trainer.update(updates[n], Stage(n + 1, RATE))
            return scored_tokens(updates[n])

        return run

    def warm_up(self, updates: list[list[Sequence]]) -> list[Sequence]:
        return updates[0][:1] if self.options.device == "cpu" else updates[0]

    def stock(self) -> Any:
        return (
            AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)
            .to(self.options.device)
            .train()
        )

    def bound(self, updates: list[list[Sequence]]) -> None:
        """Six operations for each weight and token, with the head on scored tokens alone."""
        with torch.device("meta"):
            shapes: Any = AutoModelForCausalLM.from_config(load_config(self.folder))
        blocks = sum(
            p.numel() for name, p in shapes.named_parameters() if ".h." in name or ".layers." in name
        )
        sequences = [sequence for update in updates for sequence in update]
        tokens, targets = sum(len(sequence.ids) - 1 for sequence in sequences), scored_tokens(sequences)
        flops = 6 * (blocks * tokens + shapes.get_output_embeddings().weight.numel() * targets)
        ceiling = harness.arithmetic_ceiling(self.options)
        print(
            f"  arithmetic bound {targets * ceiling / flops:.0f} scored tokens/s, at {ceiling / 1e9:.0f} GFLOP/s"
        )


def update(bench: Bench) -> None:
    updates = bench.updates(bench.options.tokens)
    rivals = {method: bench.ours(method, updates) for method in ("bodeb-m", "finetune")}
    harness.race(f"An update of {bench.options.tokens:,} tokens", "scored tokens", rivals, len(updates))
    bench.bound(updates)


def pairs(bench: Bench) -> None:
    """The peer's pairs are sorted by length, so that it pads little. Ours uses its default update."""
    updates = bench.updates(TrainingSettings().batch_tokens)
    stock, device = bench.stock(), bench.options.device
    optimiser = torch.optim.AdamW(stock.parameters(), RATE, fused=True)

    def one_pair_an_example(sequences: list[Sequence]) -> int:
        examples = []
        for sequence in sequences:
            bounds = [
                *reply_starts(sequence.scored, sequence.ids, bench.renderer.separators),
                len(sequence.ids),
            ]
            examples += [(torch.tensor(sequence.ids[:end]), start) for start, end in pairwise(bounds)]
        examples.sort(key=lambda example: len(example[0]))
        for first in range(0, len(examples), PAIRS_AN_UPDATE):
            batch = examples[first : first + PAIRS_AN_UPDATE]
            ids = torch.nn.utils.rnn.pad_sequence([ids for ids, _ in batch], batch_first=True)
            labels = torch.full_like(ids, -100)
            for row, (own, start) in enumerate(batch):
                labels[row, start : len(own)] = own[start:]
            with (
                nullcontext() if bench.options.dtype == "float32" else torch.autocast(device, torch.bfloat16)
            ):
                stock(ids.to(device), labels=labels.to(device), use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
        return scored_tokens(sequences)

    one_pair_an_example([min(updates[0], key=lambda sequence: len(sequence.ids))])
    rivals = {
        "bodeb-m": bench.ours("bodeb-m", updates),
        "a pair an example": lambda n: one_pair_an_example(updates[n]),
    }
    harness.race("A pass over the same dialogues", "scored tokens", rivals, len(updates))
    bench.bound(updates)


def trl(bench: Bench) -> None:
    """TRL gets the same ids and mask, packed or in padded batches of similar length, and one step for each update."""
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    updates = bench.updates(bench.options.tokens)

    def trainer(**layout: Any) -> Callable[[int], int]:
        def rows(sequences: list[Sequence]) -> list[dict[str, list[int]]]:
            ordered = sorted(sequences, key=lambda sequence: len(sequence.ids))
            return [
                {"input_ids": s.ids.tolist(), "labels": np.where(s.scored, s.ids, -100).tolist()}
                for s in ordered
            ]

        config = SFTConfig(
            tempfile.gettempdir(),
            use_cpu=bench.options.device == "cpu",
            bf16=bench.options.dtype == "bfloat16",
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            learning_rate=RATE,
            report_to="none",
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            **layout,
        )
        bench.tokenizer.pad_token = bench.tokenizer.eos_token
        data = Dataset.from_list(rows(updates[0]))
        peer = SFTTrainer(bench.stock(), config, train_dataset=data, processing_class=bench.tokenizer)
        peer.create_optimizer()
        peer.current_gradient_accumulation_steps = 1

        def step(sequences: list[Sequence]) -> int:
            examples = rows(sequences)
            for first in range(0, len(examples), 4):
                batch = peer.data_collator(examples[first : first + 4])
                peer.training_step(peer.model, batch, torch.tensor(scored_tokens(sequences)))
            torch.nn.utils.clip_grad_norm_(peer.model.parameters(), 1.0)
            peer.optimizer.step()
            peer.optimizer.zero_grad()
            return scored_tokens(sequences)

        step(bench.warm_up(updates))
        return lambda n: step(updates[n])

    rivals = {
        "finetune": bench.ours("finetune", updates),
        "SFTTrainer, padding-free": trainer(padding_free=True),
        "SFTTrainer, sorted by length": trainer(),
    }
    harness.race(
        f"Plain fine-tuning, {bench.options.tokens:,} tokens an update", "scored tokens", rivals, len(updates)
    )
    bench.bound(updates)


ROWS = {"update": update, "pairs": pairs, "trl": trl}

if __name__ == "__main__":
    flags = harness.parser(__doc__, ROWS)
    flags.add_argument("--tokens", type=int, default=2048)
    arguments = flags.parse_args()
    with harness.bayesian_folder(arguments) as model_folder:
        for row_name in arguments.rows:
            ROWS[row_name](Bench(model_folder, arguments))
