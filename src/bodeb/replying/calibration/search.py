"""Hill climbing over decoders, for the most variety within a coherence budget.

Variety past the people's own is worth nothing, so among decoders that reach it the best fit to the context wins.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bodeb.engine.decoder import UNCALIBRATED, Decoder
from bodeb.replying.calibration.trial import Trial

HUMAN_VARIETY = 0.95
MOST_LOOPS = 0.015
LENGTHS = (0.8, 1.3)
_WANTED_LENGTH = 0.95


@dataclass(frozen=True)
class Goal:
    greedy: Trial
    budget: float

    @property
    def least_coherence(self) -> float:
        return float(self.greedy.coherence.mean() - self.budget * self.greedy.coherence.std())

    def spare_coherence(self, trial: Trial) -> float:
        """Less one standard error of the paired difference, as the best of many trials is partly lucky."""
        gains = trial.coherence - self.greedy.coherence
        return float(trial.coherence.mean() - gains.std() / math.sqrt(len(gains)) - self.least_coherence)

    def rank(self, trial: Trial) -> tuple[bool, float, float]:
        """The highest is best. Coherence is a hard limit; loops and a wrong length cost variety."""
        spare = self.spare_coherence(trial)
        wrong_length = max(LENGTHS[0] - trial.length, 0.3 * (trial.length - LENGTHS[1]), 0)
        faults = wrong_length + 2 * max(trial.loops - MOST_LOOPS, 0)
        return (
            (True, min(trial.variety, HUMAN_VARIETY) - faults, trial.fit) if spare >= 0 else (False, spare, 0)
        )


def _neighbours(trial: Trial, needs_variety: bool, has_noise: bool) -> Iterator[Decoder]:
    """The likeliest improvements first."""
    here = trial.decoder
    if not LENGTHS[0] <= trial.length <= LENGTHS[1]:
        shift = max(-2.0, min(2.0, 3 * math.log(_WANTED_LENGTH / max(trial.length, 0.01))))
        yield replace(here, length_bonus=round(here.length_bonus + shift, 1))
    if trial.loops > MOST_LOOPS:
        yield replace(here, repeat_penalty=here.repeat_penalty + 1)
    towards = 1 if needs_variety else -1

    def moved(temperature: float, contrast: float) -> Decoder:
        return replace(
            here,
            temperature=round(max(here.temperature + temperature, 0.1), 2),
            contrast=round(max(here.contrast + contrast, 0.1), 2),
        )

    yield moved(0, 0.2)
    yield moved(0.2 * towards, 0)
    yield replace(here, plausible=round(min(here.plausible * 2.0**-towards, 0.8), 4))
    if has_noise:
        yield replace(here, noise=here.noise + 1)
    yield moved(0, -0.2)
    yield replace(here, candidates=min(4 * (here.candidates or 1), 4))
    yield moved(-0.2 * towards, 0)
    yield replace(here, plausible=round(min(here.plausible * 2.0**towards, 0.8), 4))


def next_decoder(trials: list[Trial], goal: Goal, has_noise: bool) -> Decoder:
    """An untried neighbour of the best trial that still has one."""
    tried = {trial.decoder for trial in trials}
    for trial in sorted(trials, key=goal.rank, reverse=True):
        needs_variety = trial.variety < HUMAN_VARIETY and goal.spare_coherence(trial) >= 0
        for decoder in _neighbours(trial, needs_variety, has_noise):
            if decoder not in tried:
                return decoder
    return UNCALIBRATED
