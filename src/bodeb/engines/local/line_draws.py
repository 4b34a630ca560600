"""Keeps a network's Bayesian layers set to the draws of the lines that are about to go through it."""

from collections.abc import Hashable

import torch
from torch import Tensor

from bodeb.bayes.draws import DrawRows, Draws
from bodeb.bayes.linear import Layer
from bodeb.models.line import Line
from bodeb.models.network import Network


class LineDraws:
    def __init__(self, draws: Draws | None) -> None:
        self.layers = draws
        self._signs: Tensor | None = None
        """A row for each prepared line, unless they are all at the mean or share dense weights."""
        self._known: dict[Hashable, Tensor] = {}
        self._dense: Hashable = None

    def prepare(self, lines: list[Line]) -> None:
        draws, self._signs = self.layers, None
        if draws is None:
            return
        if (first := next((line for line in lines if line.noise), None)) is None:
            draws.use_rows(None)
            return
        draws.set_noise(first.noise_seed)
        if all(line.lasting and line.draw == first.draw for line in lines):
            draws.use_one(None if first.draw == self._dense else draws.signs([first.seed], [first.noise])[0])
            self._dense = first.draw
            return
        if new := [line for line in lines if line.draw not in self._known]:
            made = draws.signs([line.seed for line in new], [line.noise for line in new])
            self._known |= zip((line.draw for line in new), made, strict=True)
        self._signs = torch.stack([self._known[line.draw] for line in lines])
        self._known = dict(zip((line.draw for line in lines), self._signs, strict=True))

    def assign(self, of_tokens: Tensor | None, of_outputs: Tensor | None, exempt: Layer = None) -> None:
        """Say which of those lines each token, and each position that gets logits, belongs to."""
        if self.layers and self._signs is not None:
            self.layers.use_rows(DrawRows(self._signs, of_tokens, of_outputs, exempt))


def read_at_once(network: Network, draws: LineDraws, lines: list[Line]) -> Tensor:
    """`Runner.read`, in one pass with no cache.

    The head stays at its mean. Its noise moves the logits about as much in any context, and would drown the
    blocks' noise, which grows when the input is strange.
    """
    ids, start = lines[0].ids(0, lines[0].length - 1), len(lines[0].prompt) - 1
    whole, head = torch.tensor(ids, device=network.device), network.stock.get_output_embeddings()
    slots = torch.arange(len(lines), device=network.device)
    draws.prepare(lines)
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
