"""Olabiyi and Mueller's search: the top-k from 0 to 20 with the best validation BLEU-2. 0 keeps every token."""

import time
from dataclasses import replace
from typing import Any

from bodeb.corpus import Context, Corpus
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.jobs.calibration.trial import replies_by
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings
from bodeb.scoring.evaluate import evaluate
from bodeb.support.terminal import progress_bar

KS = range(21)
_FEWEST_CONTEXTS = 24
_METRICS = ("bleu2", "rouge2", "dist1", "dist2", "nasl")


def search_top_k(model: Replier, corpus: Corpus, settings: CalibrationSettings) -> dict[str, Any]:
    decoding = DecodingSettings(
        confidence=False, paper=True, **settings.model_dump(include={"seed", "max_new_tokens", "batch_size"})
    )
    published = model.decoder(decoding)

    def scores(k: int, contexts: list[Context]) -> dict[str, Any]:
        sampling = replace(published.sampling, top_k=k, temperature=1.0)
        replies = replies_by(model, contexts, decoding, replace(published, sampling=sampling))
        return {"top_k": k, **evaluate(replies, _METRICS).metrics}

    limit = settings.limit
    if limit is None:
        few, start = corpus.contexts("validation", _FEWEST_CONTEXTS), time.monotonic()
        scores(KS[-1], few)
        fitting = 60 * settings.minutes / (len(KS) + 1) * len(few) / max(time.monotonic() - start, 1e-3)
        limit = max(_FEWEST_CONTEXTS, int(fitting))
    contexts = corpus.contexts("validation", limit)
    with progress_bar() as bar:
        trials = [scores(k, contexts) for k in bar.track(KS, description="Trying each k")]
    best = max([*trials[1:], trials[0]], key=lambda trial: trial["bleu2"] or 0)  # a tie goes to the narrowest
    return {"search": "top-k", "contexts": len(contexts), "chosen": best, "trials": trials}
