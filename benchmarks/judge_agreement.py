"""How well each score agrees with people, and the fit behind `coherence`.

    python benchmarks/judge_agreement.py RATINGS.jsonl

Each line holds `corpus`, `context`, `response` and a list of `ratings`, as for the GRADE data (Huang et al.
2020). The first run takes about 12 minutes on one core; later ones come from the score cache.
"""

import argparse

import numpy as np
from scipy.stats import spearmanr

from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.metrics import coherence
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import read_replies

SCORES = ["length", "ue", "similarity", "pmi", "sense", "originality", "coherence"]
# A logistic curve of a normal variable with this spread is nearly uniform, like a percentile.
LOGIT_SPREAD = 1.7


def fit(inputs: np.ndarray, ratings: np.ndarray, corpus: np.ndarray) -> tuple[float, np.ndarray]:
    """The bias and weights. Each standardised signal is weighted by its correlation with the ratings.

    With so few corpora, least squares learns one corpus's quirks; this is its heavily shrunk limit.
    """
    agreement = [
        [spearmanr(signal, ratings[corpus == name]).statistic for signal in inputs[corpus == name].T]
        for name in np.unique(corpus)
    ]
    weights = np.maximum(np.mean(agreement, axis=0), 0) / inputs.std(axis=0)
    weights *= LOGIT_SPREAD / (inputs @ weights).std()
    return -float((inputs @ weights).mean()), weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ratings")
    replies = read_replies(parser.parse_args().ratings)
    ratings = np.array([np.mean(reply.extra["ratings"]) for reply in replies])
    corpus = np.array([reply.extra["corpus"] for reply in replies])
    corpora = list(dict.fromkeys(corpus))

    def correlations(score: np.ndarray, rows: np.ndarray) -> list[float]:
        each = (rows[corpus[rows] == name] for name in corpora)
        return [spearmanr(score[some], ratings[some], nan_policy="omit").statistic for some in each]

    def report(label: str, score: np.ndarray) -> None:
        found = correlations(score, np.arange(len(replies)))
        print(f"| {label} | " + " | ".join(f"{value:.3f}" for value in [*found, np.mean(found)]) + " |")

    print(f"| Score | {' | '.join(corpora)} | Mean |\n|:--|{'--:|' * (len(corpora) + 1)}")
    per_reply = evaluate(replies, SCORES).per_reply
    scores = {name: np.array([row[name] for row in per_reply], dtype=float) for name in SCORES}
    for name, score in scores.items():
        report(f"`{name}`", score)

    inputs, _ = coherence.features(replies, ScoreOptions())
    ordinary = scores["originality"] == 1
    held_out = np.empty(len(replies))
    for name in corpora:
        seen = ordinary & (corpus != name)
        coefficients = fit(inputs[seen], ratings[seen], corpus[seen])
        held_out[corpus == name] = coherence.relevance(inputs[corpus == name], *coefficients)
    report("left out of the fit, without `originality`", held_out)
    held_out *= scores["originality"]
    report("`coherence`, each corpus left out of the fit", held_out)

    random = np.random.default_rng(0)
    means = [np.mean(correlations(held_out, random.choice(len(replies), len(replies)))) for _ in range(1000)]
    print(
        "\n95% bootstrap interval of that mean: {:.3f} to {:.3f}".format(*np.percentile(means, [2.5, 97.5]))
    )
    bias, weights = fit(inputs[ordinary], ratings[ordinary], corpus[ordinary])
    print(f"Fitted on every corpus: BIAS = {bias:.2f}, WEIGHTS = {tuple(weights.round(2).tolist())}")
    print(f"In {coherence.__name__}: BIAS = {coherence.BIAS}, WEIGHTS = {coherence.WEIGHTS}")


if __name__ == "__main__":
    main()
