"""Hill climbing over the default decoder's parts, for the most variety of meaning within a coherence budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bodeb.engine.decoder import UNCALIBRATED, Decoder
from bodeb.replying.calibration.trial import Trial

MOST_LOOPS = 0.015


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

    def rank(self, trial: Trial) -> tuple[bool, float]:
        """The highest is best. Coherence is a hard limit, and loops cost variety."""
        spare = self.spare_coherence(trial)
        return (True, trial.apart - 2 * max(trial.loops - MOST_LOOPS, 0)) if spare >= 0 else (False, spare)


def _neighbours(trial: Trial, towards: int, noise: float) -> Iterator[Decoder]:
    """The likeliest improvements first. `towards` is 1 for more variety, and -1 for less."""
    here = trial.decoder
    if trial.loops > MOST_LOOPS:
        yield replace(here, repeat_penalty=here.repeat_penalty + 1)
    for way in (towards, -towards):
        yield replace(here, plausible=round(min(here.plausible * 4.0**-way, 0.8), 5))
        yield replace(here, temperature=round(here.temperature * 1.5**way, 2))
        yield replace(here, avoidance=here.avoidance * 2.0**way)
        yield replace(here, noise=max(round(here.noise + way * noise, 2), 0.0))


def next_decoder(trials: list[Trial], goal: Goal, noise: float) -> Decoder:
    """An untried neighbour of the best trial that still has one. `noise` is one step of weight noise."""
    tried = {trial.decoder for trial in trials}
    for trial in sorted(trials, key=goal.rank, reverse=True):
        for decoder in _neighbours(trial, 1 if goal.spare_coherence(trial) >= 0 else -1, noise):
            if decoder not in tried:
                return decoder
    return UNCALIBRATED
