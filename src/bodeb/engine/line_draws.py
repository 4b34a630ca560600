"""Keeps a network's Bayesian layers set to the draws of the lines that are about to go through it."""

from dataclasses import dataclass

from torch import Tensor

from bodeb.bayes.draws import Draws, Rows
from bodeb.bayes.linear import Layer
from bodeb.models.protocol import Line


@dataclass(frozen=True)
class Sharing:
    """What the draws of one batch have in common."""

    noise_seed: int = 0
    independent: bool = False
    """Each line has its own eps as well as its own signs. There must be one slot."""
    dense: bool = False
    """Lines will often all have one draw, which is then worth making into ordinary weights."""


class LineDraws:
    def __init__(self, draws: Draws | None, sharing: Sharing, slots: int) -> None:
        self._draws, self._sharing, self._slots = draws, sharing, slots
        self._signs: Tensor | None = None
        self._held: dict[int, tuple[int, float]] = {}  # slot: the seed and noise of its signs
        self._dense: tuple[int, float] | None = None
        self._by_slot = False

    def prepare(self, lines: list[Line]) -> None:
        draws, self._by_slot = self._draws, False
        noisy = next((line for line in lines if line.noise), None)
        if draws is None:
            return
        if noisy is None:
            draws.use_rows(None)
            return
        draws.set_noise(noisy.seed if self._sharing.independent else self._sharing.noise_seed)
        one = (noisy.seed, noisy.noise)
        if self._sharing.dense and all((line.seed, line.noise) == one for line in lines):
            draws.use_one(None if one == self._dense else draws.signs([noisy.seed], [noisy.noise])[0])
            self._dense = one
            return
        if self._signs is None:
            self._signs = draws.signs([0]).repeat(self._slots, 1)
        if new := [line for line in lines if self._held.get(line.slot) != (line.seed, line.noise)]:
            seeds, noises = [line.seed for line in new], [line.noise for line in new]
            self._signs[[line.slot for line in new]] = draws.signs(seeds, noises)
            self._held.update({line.slot: (line.seed, line.noise) for line in new})
        self._by_slot = True

    def assign(self, of_tokens: Tensor | None, of_outputs: Tensor | None, exempt: Layer = None) -> None:
        """Say which slot each token, and each position that gets logits, belongs to."""
        if self._by_slot and self._draws and self._signs is not None:
            self._draws.use_rows(Rows(self._signs, of_tokens, of_outputs, exempt))
