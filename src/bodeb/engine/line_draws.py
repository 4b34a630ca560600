"""Keeps a network's Bayesian layers set to the draws of the lines that are about to go through it."""

from collections.abc import Hashable
from itertools import count

import torch
from torch import Tensor

from bodeb.bayes.draws import DrawRows, Draws
from bodeb.bayes.linear import Layer
from bodeb.models.network import Network
from bodeb.models.protocol import Line


class LineDraws:
    """A noisy line has a slot in one table of signs. Slot 0 is all zeros, which gives the mean."""

    def __init__(self, draws: Draws | None) -> None:
        self.layers = draws
        self._signs = torch.empty(0)
        self._slots: dict[Line, int] = {}
        self._dense: Hashable = None
        self.state: Hashable = "mean"
        """Which arithmetic the layers now do, and on which memory."""

    def prepare(self, lines: list[Line]) -> list[int]:
        """Each line's slot."""
        draws, noisy = self.layers, [line for line in lines if line.noise]
        if draws is None or not noisy:
            if draws:
                draws.use_rows(None)
            self.state = "mean"
            return [0] * len(lines)
        first = noisy[0]
        draws.set_noise(first.noise_seed)
        if all(line.lasting and line.draw == first.draw for line in lines):
            draws.use_one(None if first.draw == self._dense else draws.signs([first.seed], [first.noise])[0])
            self._dense, self.state = first.draw, "dense"
            return [0] * len(lines)
        if new := [line for line in noisy if line not in self._slots]:
            self._give_slots(new, draws.signs([line.seed for line in new], [line.noise for line in new]))
        self.state = (self._signs.data_ptr(), len(self._signs))
        return [self._slots.get(line, 0) for line in lines]

    def _give_slots(self, lines: list[Line], signs: Tensor) -> None:
        taken = set(self._slots.values())
        slots = dict(zip(lines, (slot for slot in count(1) if slot not in taken), strict=False))
        if (last := max(slots.values())) >= len(self._signs):
            old, self._signs = self._signs, signs.new_zeros(1 + -(-last // 16) * 16, signs.shape[1])
            if len(old):
                self._signs[: len(old)] = old
        self._signs[list(slots.values())] = signs
        self._slots |= slots

    def release(self, line: Line) -> None:
        self._slots.pop(line, None)

    def assign(self, of_tokens: Tensor | None, of_outputs: Tensor, exempt: Layer = None) -> None:
        """Say which slot each token, and each position that gets logits, belongs to."""
        if self.layers and self.state not in ("mean", "dense"):
            self.layers.use_rows(DrawRows(self._signs, of_tokens, of_outputs, exempt))


def read_at_once(network: Network, draws: LineDraws, lines: list[Line]) -> Tensor:
    """`Runner.read`, in one pass with no cache.

    The head stays at its mean. Its noise moves the logits about as much in any context, and would drown the
    blocks' noise, which grows when the input is strange.
    """
    ids, start = lines[0].ids(0, lines[0].length - 1), len(lines[0].prompt) - 1
    whole, head = torch.tensor(ids, device=network.device), network.stock.get_output_embeddings()
    slots = whole.new_tensor(draws.prepare(lines))
    for line in lines:
        draws.release(line)  # the signs stay until another line is prepared
    if not network.packs:
        each = []
        for slot in slots.split(1):
            draws.assign(None, slot, head)
            each.append(network.stock(input_ids=whole[None], use_cache=False).logits[0, start:])
        return torch.stack(each)
    places = torch.arange(len(lines) * len(ids), device=network.device).view(len(lines), -1)[:, start:]
    draws.assign(slots.repeat_interleave(len(ids)), slots.repeat_interleave(places.shape[1]), head)
    return network(whole.repeat(len(lines)), [len(ids)] * len(lines), places.flatten()).unflatten(
        0, places.shape
    )
