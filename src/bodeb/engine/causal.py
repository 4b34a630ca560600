"""A causal language model and its weight draws, as the engine sees them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bodeb.bayes.draws import Draws
from bodeb.engine.line_draws import LineDraws, Sharing
from bodeb.engine.steppers import PackedStepper, StockStepper
from bodeb.models.network import Network
from bodeb.models.protocol import Line, Stepper


@dataclass(frozen=True)
class CausalModel:
    network: Network
    draws: Draws | None
    candidates = 1

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def vocabulary_size(self) -> int:
        return len(self.network.stock.get_output_embeddings().weight)

    @property
    def is_random(self) -> bool:
        return self.draws is not None

    @property
    def runs_in_graphs(self) -> bool:
        # A rotary embedding that rescales itself asks the host for the length, which a graph cannot do.
        rotary = str(getattr(self.network.stock.config, "rope_parameters", ""))
        fixed = "dynamic" not in rotary and "longrope" not in rotary
        return self.network.packs and self.device.type == "cuda" and fixed

    def stepper(self, slots: int, sharing: Sharing) -> Stepper:
        kind = PackedStepper if self.network.packs else StockStepper
        return kind(self.network, LineDraws(self.draws, sharing, slots))

    def read(self, lines: list[Line], sharing: Sharing) -> Tensor:
        """(lines, tokens, vocabulary): the logits before each token, in one pass. The lines differ only in draw.

        The head stays at its mean. Its noise moves the logits about as much in any context, and would drown the
        blocks' noise, which grows when the input is strange.
        """
        ids, start = lines[0].prompt + lines[0].tokens[:-1], len(lines[0].prompt) - 1
        draws, head = LineDraws(self.draws, sharing, len(lines)), self.network.stock.get_output_embeddings()
        draws.prepare(lines)
        whole = torch.tensor(ids, device=self.device)
        slots = torch.tensor([line.slot for line in lines], device=self.device)
        if not self.network.packs:
            each = []
            for slot in slots.split(1):
                draws.assign(None, slot, head)
                each.append(self.network.stock(input_ids=whole[None], use_cache=False).logits[0, start:])
            return torch.stack(each)
        places = torch.arange(len(lines) * len(ids), device=self.device).view(len(lines), -1)[:, start:]
        draws.assign(slots.repeat_interleave(len(ids)), slots.repeat_interleave(places.shape[1]), head)
        logits = self.network(whole.repeat(len(lines)), [len(ids)] * len(lines), places.flatten())
        return logits.unflatten(0, places.shape)
