"""What the baselines that start from nothing share: their folder, and batched decoding with a cache."""

import json
from abc import abstractmethod
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from bodeb.baselines import stored
from bodeb.baselines.base import Baseline, Sizes, State
from bodeb.baselines.batch import Batch, History
from bodeb.baselines.noise import LineNoise, Noise
from bodeb.baselines.vocabulary import END, UNKNOWN
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import OWN_NETWORK, ModelCard
from bodeb.models.line import Line

_WEIGHTS = "model.safetensors"

# What every small preset starts from.
SMALL = {
    "vocabulary_size": 4000,
    "context_limit": 128,
    "learning_rate": 3e-3,
    "batch_replies": 32,
    "validate_every": 200,
}
# Against overfitting, which otherwise sets in before a recurrent decoder has learned to use its context.
RECURRENT = {"shortcuts": True, "weight_decay": 0.1, "batch_replies": 64, "learning_rate": 5e-3}
PAPER = {"vocabulary_size": 50000, "context_limit": 512, "validate_every": 1000}


class FromScratch(Baseline):
    def __init__(self, shape: Sizes, settings: BaselineSettings) -> None:
        super().__init__(shape, settings, END)

    @classmethod
    def open(cls, folder: Path, card: ModelCard) -> Self:
        with stored.opened(folder / _WEIGHTS) as (shape, tensors), torch.random.fork_rng([]):
            network = cls(shape, BaselineSettings.taken_from(card.settings))
            network.load_state_dict(tensors)
        return network

    def save(self, folder: Path) -> None:
        # transformers looks for this file before it opens the tokenizer.
        (folder / "config.json").write_text(json.dumps({"model_type": OWN_NETWORK}) + "\n", encoding="utf-8")
        stored.write(folder / _WEIGHTS, self.shape, self.state_dict())

    @abstractmethod
    def output_biases(self) -> list[Tensor]:
        """Of every layer that predicts tokens."""

    @torch.no_grad()
    def start_from_frequencies(self, shares: Tensor) -> None:
        for bias in self.output_biases():
            bias.copy_(shares.log())

    @abstractmethod
    def encode(self, histories: list[History], noise: Noise) -> State:
        """What the decoder knows of each reply's context."""

    def prepare(self, batch: Batch, noise: Noise) -> State:
        return self.encode(batch.histories, noise)

    @abstractmethod
    def begin(self, encoded: State, noise: Noise) -> State:
        """The decoder's state before its first token, with whatever is drawn once for a reply."""

    @abstractmethod
    def step(self, state: State, tokens: Tensor, noise: Noise) -> Tensor:
        """The logits after one more token in each row. Replaces entries of `state`."""


def rows_of(state: State, rows: Tensor) -> State:
    """Without the places that none of these rows fills, or a cache would grow for as long as lines keep coming."""
    kept = {name: tensor[rows] for name, tensor in state.items()}
    used = {name.removesuffix("/mask"): kept[name].any(0) for name in kept if name.endswith("/mask")}
    return {name: t[:, used[name.partition("/")[0]]] if "/" in name else t for name, t in kept.items()}


def _stacked(first: State, second: State) -> State:
    def stack(name: str) -> Tensor:
        parts = [first[name], second[name]]
        if "/" in name:  # padded in front, so that every row's next token goes in the same place
            longest = max(part.shape[1] for part in parts)
            parts = [nn.functional.pad(p, (0, 0) * (p.ndim - 2) + (longest - p.shape[1], 0)) for p in parts]
        return torch.cat(parts)

    return {name: stack(name) for name in first}


class Stepper:
    """Next-token logits for lines that come and go. A line's logits ignore the other lines."""

    def __init__(self, network: FromScratch) -> None:
        self._network = network
        self._sources: dict[Line, torch.Generator] = {}
        self._state: State = {}

    def _noise(self, lines: list[Line]) -> Noise:
        sources = [self._sources[line] for line in lines]
        return LineNoise(sources, [line.noise for line in lines], self._network.device)

    @torch.no_grad()
    def logits(self, running: list[Line], tokens: list[int], fresh: list[Line]) -> Tensor:
        """For the lines that go on from the last call, each with its next token; and then for the fresh ones."""
        network, state, device = self._network, self._state, self._network.device
        if running and running != list(self._sources):
            places = {line: place for place, line in enumerate(self._sources)}
            state = rows_of(state, torch.tensor([places[line] for line in running], device=device))
        self._sources = {line: self._sources[line] for line in running}
        if fresh:
            self._sources |= {line: torch.Generator().manual_seed(line.seed) for line in fresh}
            noise = self._noise(fresh)
            begun = network.begin(
                network.encode([History.of_prompt(f.prompt, END) for f in fresh], noise), noise
            )
            state = _stacked(state, begun) if running else begun
        self._state = state
        inputs = torch.tensor(tokens + [END] * len(fresh), device=device)
        logits = network.step(state, inputs, self._noise(running + fresh))
        logits[:, UNKNOWN] = -torch.inf  # it stands for no word, so a reply takes the next likeliest
        return logits
