"""Whether random chunks flatten positional entropy, as Figure 1 of Olabiyi and Mueller shows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bodeb.corpus import Corpus, Dialogue
from bodeb.corpus.audit import SAMPLE_DIALOGUES, evenly_spaced
from bodeb.corpus.entropy import positional_entropy
from bodeb.studies.claims import Finding
from bodeb.studies.evidence import Estimate, margin_of_mean

_BLOCKS = 10
_POSITIONS = 10
"""Further on, few utterances are left, and every estimate sinks for lack of them."""


def entropy_curves(corpus: Corpus) -> dict[str, list[Any]]:
    return positional_entropy(_turns(evenly_spaced(corpus, "train", SAMPLE_DIALOGUES)))


def flattening(corpus: Corpus) -> Finding:
    """The range of the chunks' curve less that of the utterances', in each of ten blocks of dialogues.

    The chunks are as few as the utterances at each position, so that both estimates have the same bias.
    """
    dialogues = evenly_spaced(corpus, "train", SAMPLE_DIALOGUES)
    gaps = []
    for block in range(min(_BLOCKS, len(dialogues))):
        curves = positional_entropy(_turns(dialogues[block::_BLOCKS]), _POSITIONS)
        gaps.append(float(np.ptp(curves["thinned_chunks"]) - np.ptp(curves["utterances"])))
    gap = Estimate(float(np.mean(gaps)), margin_of_mean(gaps) if len(gaps) > 1 else math.nan)
    remark = f"over the first {_POSITIONS} positions"
    return Finding("entropy range (bits)", "random chunks", "below", "utterances", remark=remark).measured(
        gap
    )


def _turns(dialogues: Sequence[Dialogue]) -> list[str]:
    return [turn for dialogue in dialogues for turn in dialogue.turns]
