"""The word-count metrics against lexicalrichness, and `coherence` against UE. Run it on an idle machine.

    python benchmarks/scoring_speed.py DAILYDIALOG [--words 1000000] [--replies 1000]

Both sides start from text. The model timings include loading, with the score cache off; 0 skips either part.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

from lexicalrichness import LexicalRichness

from bodeb.corpus import Corpus, open_corpus
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def with_lexicalrichness(texts: list[str]) -> tuple[float, ...]:
    text = LexicalRichness(" ".join(texts))
    return text.ttr, text.mattr(window_size=50), text.mtld(threshold=0.72), text.hdd(draws=42)


def time_word_counts(corpus: Corpus, wanted: int) -> None:
    turns = [turn for dialogue in corpus.dialogues("train") for turn in dialogue.turns]
    for size in (wanted // 4, wanted // 2, wanted):
        texts, count = [], 0
        while count < size:
            texts.append(turns[len(texts) % len(turns)])
            count += len(words(texts[-1]))
        replies = [Reply((), text) for text in texts]
        ours = seconds(partial(evaluate, replies, ["dist1", "mattr", "mtld", "hdd"]), repeats=3)
        theirs = seconds(partial(with_lexicalrichness, texts), repeats=3)
        print(f"{count:>9,} words: {ours:.2f} s; lexicalrichness {theirs:.2f} s; ratio {theirs / ours:.1f}")


def time_models(corpus: Corpus, count: int) -> None:
    replies = [Reply(each.turns, each.reference) for each in corpus.contexts("test", count)]
    options = ScoreOptions(cache=False)
    evaluate(replies[:2], ["ue", "coherence"], options)  # downloads and imports are not timed
    ue, coherence = (seconds(partial(evaluate, replies, [name], options)) for name in ("ue", "coherence"))
    print(f"{len(replies):,} replies: UE {ue:.0f} s; coherence {coherence:.0f} s; ratio {coherence / ue:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--words", type=int, default=1_000_000)
    parser.add_argument("--replies", type=int, default=1000)
    arguments = parser.parse_args()
    corpus = open_corpus(arguments.corpus)
    if arguments.words:
        time_word_counts(corpus, arguments.words)
    if arguments.replies:
        time_models(corpus, arguments.replies)


if __name__ == "__main__":
    main()
