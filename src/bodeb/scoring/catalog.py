"""The table of metrics. A new one is a function in `metrics/` and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from bodeb.scoring.measurement import Measurement
from bodeb.scoring.metrics import (
    answers,
    coherence,
    confidence,
    copying,
    distinct,
    entailment,
    failures,
    lexical,
    meaning,
    overlap,
    ruts,
    variety,
)
from bodeb.scoring.sample import Sample

Needs = Literal[
    "contexts", "references", "draws", "earlier replies", "finish reasons", "corpus", "confidences"
]


@dataclass(frozen=True)
class Metric:
    label: str
    meaning: str
    measure: Callable[[Sample], Measurement]
    best: Literal["high", "low", "one"] | None = "high"
    """Which values are better. `one` means the closest to 1."""
    needs: Needs | None = None
    uses_model: bool = False
    by_default: bool = True
    bounds: tuple[float, float] = (0, 1)
    digits: int = 3
    is_own: bool = False
    """The user's function or field."""
    is_named: bool = True
    """False for one that was chosen only as part of a set."""

    def format(self, value: float | None) -> str:
        return "-" if value is None else f"{value:z.{self.digits}f}"


_POSITIVE = (0, float("inf"))
ANY = (-float("inf"), float("inf"))


def _signal(label: str, meaning: str, read: coherence.Reader) -> Metric:
    measure = partial(coherence.signal_alone, read=read, name=label.lower())
    return Metric(label, meaning, measure, needs="contexts", uses_model=True, by_default=False, bounds=ANY)


# fmt: off
METRICS = {
    "coherence": Metric("Coherence", "how well replies follow their context", coherence.coherence,
                        needs="contexts", uses_model=True),
    "dist1": Metric("Dist-1", "distinct words over all words", partial(distinct.distinct, n=1)),
    "dist2": Metric("Dist-2", "distinct word pairs over all words", partial(distinct.distinct, n=2)),
    "dist3": Metric("Dist-3", "distinct word triples over all words", partial(distinct.distinct, n=3)),
    "mattr": Metric("MATTR", "distinct share of a moving 50-word window", lexical.mattr),
    "mtld": Metric("MTLD", "words before repetition sets in", lexical.mtld, bounds=_POSITIVE, digits=1),
    "hdd": Metric("HD-D", "distinct share of 42 random words", lexical.hdd),
    "ue": Metric("UE", "entailment less contradiction of the context", entailment.ue,
                 needs="contexts", uses_model=True, bounds=ANY),
    "bleu2": Metric("BLEU-2", "precision against the references", overlap.bleu2, needs="references"),
    "rouge2": Metric("ROUGE-2", "word-pair F1 with the closest reference", overlap.rouge2,
                     needs="references"),
    "nasl": Metric("NASL", "length over the references' length", overlap.nasl, "one", "references",
                   bounds=_POSITIVE),
    "accuracy": Metric("Accuracy", "replies that give an answer listed in the references", answers.accuracy,
                       needs="references"),
    "auroc": Metric("AUROC", "how well confidence ranks right replies above wrong ones", confidence.auroc,
                    needs="confidences"),
    "ece": Metric("ECE", "gap between confidence and accuracy", confidence.ece, "low", "confidences"),
    "brier": Metric("Brier", "squared error of confidence", confidence.brier, "low", "confidences"),
    "length": Metric("Words", "mean words a reply", failures.length, None, bounds=_POSITIVE, digits=1),
    "loops": Metric("Loops", "replies that repeat themselves", failures.loops, "low"),
    "echoes": Metric("Echoes", "replies that repeat a turn of the context", failures.echoes, "low",
                     "contexts"),
    "ruts": Metric("Ruts", "replies that say again what the bot has said", ruts.ruts, "low", "earlier replies",
                   uses_model=True),
    "empty": Metric("Empty", "replies with no word", failures.empty, "low"),
    "cut_off": Metric("Cut off", "replies stopped by the length limit", failures.cut_off, "low",
                      "finish reasons"),
    "most_common": Metric("Top reply", "share of the commonest reply", failures.most_common, "low"),
    "copied": Metric("Copied", "replies that are a training turn", copying.copied, "low", "corpus"),
    "copied_span": Metric("Copied span", "replies with 8 words running from a training turn",
                          copying.copied_span, "low", "corpus"),
    "distinct_replies": Metric("Distinct replies", "different replies among a context's draws",
                               variety.distinct_replies, needs="draws"),
    "self_bleu": Metric("Self-BLEU", "overlap among a context's draws", variety.self_bleu, "low", "draws"),
    "vendi": Metric("Vendi", "effective number of meanings among a context's draws", variety.vendi,
                    needs="draws", uses_model=True, bounds=_POSITIVE),
    "semantic_diversity": Metric("Semantic diversity", "distance in meaning among a context's draws",
                                 variety.semantic_diversity, needs="draws", uses_model=True),
    "distinct_answers": Metric("Distinct answers", "really different answers among a context's draws",
                               variety.distinct_answers, needs="draws", uses_model=True, bounds=_POSITIVE, digits=2),
    "distinct_right": Metric("Distinct right", "different listed answers among a context's draws",
                             answers.distinct_right, needs="draws", bounds=_POSITIVE, digits=2),
    "pmi": _signal("PMI", "how much likelier the context makes the reply", coherence.likelihoods),
    "sense": _signal("Sense", "log-odds that a model says the reply makes sense", coherence.verdicts),
    "similarity": _signal("Similarity", "embedding cosine with the last turns", coherence.cosines),
    "reference_similarity": Metric("Reference similarity", "embedding cosine with the closest reference",
                                   meaning.reference_similarity, needs="references", uses_model=True,
                                   by_default=False, bounds=ANY),
    "originality": Metric("Originality", "freedom from loops and echoes", coherence.originality,
                          needs="contexts", by_default=False),
}
# fmt: on
