"""What counts as a word, and many replies' words as one array of integers."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, count

import numpy as np
import regex
from icu4py.breakers import WordBreaker

from bodeb.scoring.measurement import Rows
from bodeb.scoring.options import Normalization

# `regex`, unlike `re`, keeps combining marks inside a word.
_WORD = regex.compile(r"[^\W_]+(?:'[^\W_]+)*")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Line_Break=Complex_Context}]+")
"""Chinese and Japanese, and Thai, Lao, Khmer, Burmese and their kin."""
_ASCII_TO_WORDS = bytes(
    ord(each.lower() if each.isalnum() or each == "'" else " ") for each in map(chr, range(128))
).ljust(256)
_LOOSE_APOSTROPHE = re.compile(r"'(?:(?<![a-z0-9]')|(?![a-z0-9]))")
_SPLIT_CONTRACTION = re.compile(r" (?:' ?(?=(?:s|t|d|m|ll|re|ve)\b(?!'))|(?=n't\b))", re.IGNORECASE)
_AUTHORS_DELETE = str.maketrans("", "", "`'.,?!)(%/-_:;")


def join_contractions(text: str) -> str:
    """`I ' ll`, `I 'll` and `I’ll` all become `I'll`; `do n't` becomes `don't`."""
    text = text.replace("’", "'")
    if " '" not in text and " n't" not in text:
        return text
    return _SPLIT_CONTRACTION.sub(lambda found: "'" if "'" in found[0] else "", text)


def spaced(text: str) -> str:
    """With a space at each word boundary that ICU's dictionaries find in scripts that are written without."""
    return _UNSPACED.sub(lambda run: f" {' '.join(WordBreaker(run[0], ''))} ", text)


def words(text: str) -> list[str]:
    """Lower-cased runs of letters and digits. A contraction is one word; punctuation is none."""
    text = join_contractions(text)
    if not text.isascii():
        return _WORD.findall(spaced(unicodedata.normalize("NFC", text.lower())))
    # The same words as the pattern finds, several times faster.
    text = text.encode().translate(_ASCII_TO_WORDS).decode()
    return (_LOOSE_APOSTROPHE.sub(" ", text) if "'" in text else text).split()


def authors_words(text: str) -> list[str]:
    """As Lee et al. (2022) score: their list of punctuation deleted, then lower-cased and lemmatised."""
    return [lemma(word) for word in text.translate(_AUTHORS_DELETE).lower().split()]


@cache
def lemma(word: str) -> str:
    import simplemma

    return simplemma.lemmatize(word, lang="en").lower()


def split_words(text: str, normalization: Normalization) -> list[str]:
    if normalization == "words":
        return words(text)
    return text.split() if normalization == "whitespace" else authors_words(text)


def ngrams(tokens: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[shift:] for shift in range(n)), strict=False))


def ngram_f1(first: Sequence[str], second: Sequence[str], n: int = 1) -> float:
    ours, theirs = Counter(ngrams(first, n)), Counter(ngrams(second, n))
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


class WordIds:
    """The words of all replies, end to end, each as an integer below `vocabulary`."""

    def __init__(self, replies: Iterable[Sequence[str]]) -> None:
        replies = list(replies)
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        self.lengths = np.fromiter(map(len, replies), np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._ids = np.fromiter(map(numbers.__getitem__, chain.from_iterable(replies)), np.int64)
        self.vocabulary = len(numbers)

    def joined(self, rows: Rows) -> Rows:
        """These replies as one text."""
        lengths = self.lengths[rows]
        shift = np.repeat(self._starts[rows] - (np.cumsum(lengths) - lengths), lengths)
        return self._ids[np.arange(len(shift)) + shift]
