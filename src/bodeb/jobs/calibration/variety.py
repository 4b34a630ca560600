"""The point of the dial that gives the most variety within the coherence budget."""

from time import monotonic
from typing import Any

from bodeb.corpus import Context, Corpus
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.jobs.calibration.trial import Trial, replies_by
from bodeb.replying.calibration import Calibration
from bodeb.replying.decoder import choose_decoder
from bodeb.replying.replier import Replier
from bodeb.replying.settings import USUAL_VARIETY, DecodingSettings
from bodeb.scoring.metrics import coherence
from bodeb.scoring.options import ScoreOptions
from bodeb.support.terminal import log

DIALS = (USUAL_VARIETY, 0.75, 0.3, 1.0, 0.15)
_FEWEST_CONTEXTS, _MOST_CONTEXTS = 24, 1000


def search_variety(
    model: Replier, corpus: Corpus, settings: CalibrationSettings, scoring: ScoreOptions
) -> dict[str, Any]:
    end, shared = (
        monotonic() + 60 * settings.minutes,
        settings.model_dump(include={"seed", "max_new_tokens", "batch_size"}),
    )

    def tried(dial: float, contexts: list[Context]) -> Trial:
        decoding = DecodingSettings(**shared, variety=dial, confidence=False)
        decoder = choose_decoder(decoding, model.card, Calibration(USUAL_VARIETY), model.engine.abilities)
        return Trial.of(dial, replies_by(model, contexts, decoding, decoder, 2), scoring)

    if not (limit := settings.limit):  # as many as leave time for every trial, going by a small sample
        few = corpus.contexts("validation", _FEWEST_CONTEXTS)
        tried(USUAL_VARIETY, few[:2])  # any download is not to count
        start = monotonic()
        tried(USUAL_VARIETY, few)
        fitting = (end - monotonic()) / (len(DIALS) + 1) * len(few) / max(monotonic() - start, 1e-3)
        limit = max(_FEWEST_CONTEXTS, min(int(fitting), _MOST_CONTEXTS))
    contexts = corpus.contexts("validation", limit)
    log.info("Calibrating on %d validation contexts.", len(contexts))
    trials: list[Trial] = []
    for dial in (0, *DIALS[: settings.trials]):
        trials.append(last := tried(dial, contexts))
        log.info(
            f"Variety {dial:g}: semantic diversity {last.apart:.3f}, coherence {last.coherence.mean():.3f}."
        )
        if dial and not settings.trials and monotonic() > end:
            break
    greedy, *trials = trials
    least = float(greedy.coherence.mean() - settings.coherence_budget * greedy.coherence.std())
    # With few contexts the best is largely chance, so a trial must beat the usual point by more than that.
    margin = 0.25 / len(contexts) ** 0.5
    within = [trial for trial in trials if trial.coherence.mean() >= least]
    best = max(within, key=lambda trial: trial.apart + margin * (trial.dial == USUAL_VARIETY), default=None)
    if best is None:
        best = max(trials, key=lambda trial: trial.coherence.mean())
        log.info("No point was within the coherence budget, so the closest is stored.")
    return {
        "search": "variety",
        "dial": best.dial,
        "contexts": len(contexts),
        "coherence_version": coherence.VERSION,
        "coherence_budget": settings.coherence_budget,
        "least_coherence": round(least, 4),
        "greedy": greedy.summary(),
        "chosen": best.summary(),
        "trials": [trial.summary() for trial in trials],
    }
