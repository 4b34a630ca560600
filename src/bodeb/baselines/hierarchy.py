"""HRED's encoder: one GRU over each turn's tokens, and another over the turns."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from bodeb.baselines.base import Sizes
from bodeb.baselines.batch import History
from bodeb.baselines.ragged import Ragged, Texts

_UPDATE_GATE_BIAS = 2.0


def gru(inputs: int, width: int, shape: Sizes, bidirectional: bool = False) -> nn.GRU:
    between_layers = shape.dropout if shape.layers > 1 else 0.0
    return nn.GRU(inputs, width, shape.layers, dropout=between_layers, bidirectional=bidirectional)


class Words(nn.Embedding):
    """Word vectors whose entries start with a variance of 1. Shared ones are stored at an output layer's scale."""

    def __init__(self, shape: Sizes, shared: bool) -> None:
        super().__init__(shape.vocabulary, shape.widths["embedding"])
        self.scale = self.embedding_dim**0.5 if shared else 1.0
        self.weight.data /= self.scale

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * self.scale


def reply_places(histories: list[History]) -> list[int]:
    """Each reply's index among all the turns."""
    offsets = accumulate((len(history.turns) for history in histories), initial=0)
    return [offset + cut for history, offset in zip(histories, offsets, strict=False) for cut in history.cuts]


class Hierarchy(nn.Module):
    def __init__(self, shape: Sizes, bidirectional: bool = False, remembers: bool = False) -> None:
        super().__init__()
        embedding, utterance, context = (shape.widths[name] for name in ("embedding", "utterance", "context"))
        self._directions = 1 + bidirectional
        self.utterance = gru(embedding, utterance, shape, bidirectional)
        # At torch's start a GRU forgets half at each token, so a turn's last state holds little but its full stop.
        for name, bias in self.utterance.named_parameters():
            if remembers and name.startswith("bias_hh"):
                nn.init.constant_(bias[utterance : 2 * utterance], _UPDATE_GATE_BIAS)
        self.bridge = nn.Sequential(nn.Linear(self._directions * utterance, context), nn.Tanh())
        self.context = gru(context, context, shape)

    def forward(self, histories: list[History], embedding: nn.Module) -> tuple[Tensor, Tensor]:
        """The context state before each reply, and every turn's encoding."""
        device = next(self.parameters()).device
        turns = Texts([turn for history in histories for turn in history.turns], device)
        _, last = turns.through(self.utterance, embedding(turns.ids))
        encodings = torch.cat(last[-self._directions :].unbind(), 1)
        dialogues = Ragged([len(history.turns) for history in histories], device)
        states, _ = dialogues.through(self.context, self.bridge(encodings))
        return states[[place - 1 for place in reply_places(histories)]], encodings
