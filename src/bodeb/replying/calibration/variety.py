"""The variety search within its time: greedy, then decoders one by one, then the threshold for abstaining."""

from dataclasses import asdict
from time import monotonic
from typing import Any

from bodeb.corpus import Context, Corpus
from bodeb.engine.decoder import GREEDY, UNCALIBRATED, Decoder
from bodeb.engine.noise_size import noise_for
from bodeb.engine.settings import DecodingSettings
from bodeb.replying.calibration.abstention import choose_rule
from bodeb.replying.calibration.search import Goal, next_decoder
from bodeb.replying.calibration.settings import CalibrationSettings
from bodeb.replying.calibration.trial import Trial, prompts_for, replies_by
from bodeb.replying.messages import Generated, Prompt
from bodeb.replying.replier import Replier
from bodeb.scoring.metrics import coherence
from bodeb.scoring.options import ScoreOptions
from bodeb.support.terminal import log

_FEWEST_CONTEXTS, _MOST_CONTEXTS = 24, 1000
_PLANNED_TRIALS = 8
_ABSTENTION_TIME = 0.25
_AT_ONCE = 16
_NOISE_STEP = 0.1
"""How far one step of weight noise moves the predictions, in nats a token."""
_SIZING_REPLIES, _SIZING_TOKENS = 4, 8


class VarietySearch:
    def __init__(self, model: Replier, settings: CalibrationSettings, scoring: ScoreOptions) -> None:
        self._model, self._settings, self._scoring = model, settings, scoring
        self._decoding = DecodingSettings(
            **settings.model_dump(include={"seed", "max_new_tokens", "batch_size"}), confidence=False
        )
        self._end = monotonic() + 60 * settings.minutes
        self._search_end = self._end - 60 * settings.minutes * _ABSTENTION_TIME * bool(settings.abstain_share)

    def _try(self, decoder: Decoder, contexts: list[Context]) -> Trial:
        return Trial.of(decoder, replies_by(self._model, contexts, self._decoding, decoder, 2), self._scoring)

    def _contexts(self, corpus: Corpus) -> list[Context]:
        """As many as leave time for the planned trials, going by a small sample."""
        if self._settings.limit:
            return corpus.contexts("validation", self._settings.limit)
        few = corpus.contexts("validation", _FEWEST_CONTEXTS)
        self._try(UNCALIBRATED, few[:1])  # any download, and the model's profile, are not to count
        start = monotonic()
        self._try(UNCALIBRATED, few)
        now = monotonic()
        fitting = (self._search_end - now) / (_PLANNED_TRIALS + 1) * len(few) / max(now - start, 1e-3)
        return corpus.contexts("validation", max(_FEWEST_CONTEXTS, min(int(fitting), _MOST_CONTEXTS)))

    def _noise_step(self, greedy: Trial) -> float:
        model = self._model
        texts = [
            (model.encode(Prompt(reply.context), _SIZING_TOKENS)[0], tokens[:_SIZING_TOKENS])
            for reply in greedy.replies[:_SIZING_REPLIES]
            if (tokens := model.renderer.encode(reply.response))
        ]
        if not (texts and model.scheduler.runner.is_random):
            return 0.0
        return noise_for(model.scheduler.runner, texts, _NOISE_STEP, model.card.noise_seed)

    def run(self, corpus: Corpus) -> dict[str, Any]:
        settings, contexts = self._settings, self._contexts(corpus)
        log.info("Calibrating on %d validation contexts.", len(contexts))
        if len(contexts) < _FEWEST_CONTEXTS:
            log.warning(
                f"with under {_FEWEST_CONTEXTS} contexts the choice is largely chance, and may be worse than no "
                "calibration. Read some replies afterwards, or give more conversations."
            )
        goal = Goal(self._try(GREEDY, contexts), settings.coherence_budget)
        _report("Greedy", goal.greedy)
        trials: list[Trial] = []
        seconds, noise = 0.0, self._noise_step(goal.greedy)
        while not trials or (
            len(trials) < settings.trials if settings.trials else monotonic() + seconds < self._search_end
        ):
            start = monotonic()
            trials.append(self._try(next_decoder(trials, goal, noise), contexts))
            seconds = monotonic() - start
            _report(f"Trial {len(trials)}", trials[-1])
        best = max(trials, key=goal.rank)
        if goal.spare_coherence(best) < 0:
            log.warning(
                "no decoder was clearly within the coherence budget, so the closest is stored. "
                "Give more --minutes, or a larger --coherence-budget."
            )
        rule = self._abstention(best, contexts) if settings.abstain_share else None
        return {
            "search": "variety",
            "decoder": asdict(best.decoder),
            **({"abstention": rule} if rule else {}),
            "contexts": len(contexts),
            "coherence_version": coherence.VERSION,
            "coherence_budget": settings.coherence_budget,
            "least_coherence": round(goal.least_coherence, 4),
            "greedy": goal.greedy.summary(),
            "chosen": best.summary(),
            "trials": [trial.summary() for trial in trials],
        }

    def _abstention(self, best: Trial, contexts: list[Context]) -> dict[str, Any] | None:
        """The chosen decoder's replies again, measured. Every n-th is taken, so that any part spans the corpus."""
        settings = self._decoding.model_copy(update={"uncertainty": True})
        parts = -(-len(contexts) // _AT_ONCE)
        rows: list[int] = []
        replies: list[Generated] = []
        for part in range(parts):
            own = range(part, len(contexts), parts)
            replies += self._model.generate(prompts_for(contexts[part::parts]), settings, best.decoder)
            rows += own
            if not self._settings.trials and len(rows) >= _FEWEST_CONTEXTS and monotonic() > self._end:
                break
        return choose_rule(replies, best.coherence[rows], self._settings.abstain_share)


def _report(name: str, trial: Trial) -> None:
    log.info(
        f"{name}: semantic diversity {trial.apart:.3f}, {trial.variety:.0%} of human Dist-2, "
        f"coherence {trial.coherence.mean():.3f}, "
        f"{trial.length:.0%} of human length, loops {trial.loops:.1%}."
    )
