"""The default decoder: vary what is said where the model has a real choice, and be exact elsewhere.

A prompt with one right reply gets the likeliest token at every step, and so do a quotation, the rest of a word, and
the grammar between content words. A step is a *choice* when content words that the prompt does not supply hold some
of the probability. Each of them then scores

    log p + force * (temperature * Gumbel noise - avoidance * uses)

where the uses are those of earlier siblings and of replies already shown. `force` fades with each choice, as a reply
that has gone its own way should then follow it. Siblings agree until their first choice, so they reach it together.

A model that knows no answers only makes small talk. For it, every step but a quotation is a choice.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from bodeb.engine.guidance import Repeats
from bodeb.engine.profile import Profile
from bodeb.engine.request import Row

_CONTENT_SHARE = 0.1
"""Content words make a choice when together they have this much of the likeliest token's probability."""
_FADE, _LEAST_FORCE = 0.85, 0.15
_PUTTING_OFF = 0.6
"""In uses: the cost of a function word at a choice, which so often leads to a definition in place of an answer."""
_OWN_USE = 0.5
"""In uses: the cost of a word from the bot's earlier turns. It does not fade."""
_LUCK_AMONG_OTHERS = 0.2
"""A reply that has others to avoid needs little chance to differ from them."""
_SURE = 0.9
"""Above this probability a repeat is probably meant, as in code."""
_OPENING_LIFT = 3.0
"""The nats by which this prompt must raise a word, for it to count as content at the start of a reply."""
_LOOP = 6


class Option(NamedTuple):
    token: int
    log_p: float
    luck: float
    """A Gumbel variate."""


def _goes_on(before: str, text: str) -> bool:
    """Whether `text` continues a word. Scripts with no capitals often have no spaces, so there it never does."""
    return all(
        c.isupper() or c.islower() or c.isdigit() or c in ("'", "’", "_") for c in (before[-1:], text[:1])
    )


def content_spans(tokens: Sequence[int], profile: Profile) -> list[tuple[str, range]]:
    """Each content word, and the places of its tokens."""
    texts = [profile.texts[token] for token in tokens]
    starts = [at for at, pair in enumerate(pairwise(["", *texts])) if not _goes_on(*pair)]
    return [
        ("".join(texts[start:end]).strip().casefold(), range(start, end))
        for start, end in pairwise([*starts, len(texts)])
        if profile.specific[tokens[start]]
    ]


class Words:
    """A text's content words, as a token would begin them: `straw` and `strawberries` both match `strawberry`."""

    def __init__(self, tokens: Sequence[int], profile: Profile, shortest: int = 1) -> None:
        self._whole = {word for word, _ in content_spans(tokens, profile)}
        self._starts = {word[:end] for word in self._whole for end in range(shortest, min(len(word), 24))}

    def __contains__(self, start: str) -> bool:
        stems = (start[:-cut] for cut in (1, 2) if len(start) - cut > 2)
        return start in self._whole or start in self._starts or any(stem in self._whole for stem in stems)


class Chooser:
    """One reply's choices."""

    def __init__(self, row: Row, profile: Profile, is_open: bool, ends: frozenset[int]) -> None:
        request = row.request
        turns = request.said if is_open else []
        said = [token for turn in turns for token in turn]
        self._row, self._profile, self._is_open, self._decoder = row, profile, is_open, request.decoder
        self._quotable = set(pairwise(request.heard))
        self._heard, self._said = (Words(ids, profile, shortest=3) for ids in (request.heard, said))
        self._shown = [Words(ids, profile) for ids in request.shown]
        self._repeats = Repeats(said, ends)
        self._openings = Counter(turn[0] for turn in turns if turn)
        self._force = 1.0

    def choose(self, options: list[Option]) -> int:
        """`options` are the likeliest tokens. A tie goes to the lowest id, as it does in greedy decoding."""
        token = self._pick(sorted(options, key=lambda option: (-option.log_p, option.token))).token
        self._repeats.append(token)
        return token

    def _pick(self, options: list[Option]) -> Option:
        tokens, texts = self._row.tokens, self._profile.texts
        repeats = self._repeats.sizes() if tokens else self._openings
        best, before = options[0], texts[tokens[-1]] if tokens else ""
        sure, looping = math.exp(best.log_p), repeats.get(best.token, 0) >= _LOOP
        if sure > 0.5 and self._is_quoting(best.token) and not looping:
            return best
        if not self._profile.knows_answers:
            return self._among(self._without_repeats(options, repeats, lenient=False), small_talk=True)
        if _goes_on(before, texts[best.token]) and not looping:
            return best
        lenient = bool(tokens) and (sure > _SURE or not self._is_open)
        best, *_ = options = self._without_repeats(options, repeats, lenient)
        if not (self._is_open and texts[best.token].strip()[:1].isalnum()):
            return best
        floor = best.log_p + math.log(self._decoder.plausible) * (1 + self._force) / 2
        words = [each for each in options if each.log_p >= floor and not _goes_on(before, texts[each.token])]
        content = [each for each in words if self._is_content(each)]
        # A reply's first token is often a fragment, whose rarer fellows lead anywhere.
        share = sum(math.exp(each.log_p - best.log_p) for each in content) if tokens or best in content else 0
        return (
            self._among(content if best in content else [best, *content]) if share >= _CONTENT_SHARE else best
        )

    def _is_quoting(self, token: int) -> bool:
        """Whether the token goes on with a phrase from the context, or begins a name or a number that is there."""
        tokens, first = self._row.tokens, self._profile.texts[token].strip()[:1]
        named = (first.isupper() or first.isdigit()) and token in self._row.request.heard
        return bool(tokens) and (named or (tokens[-1], token) in self._quotable)

    def _without_repeats(self, options: list[Option], repeats: dict[int, int], lenient: bool) -> list[Option]:
        each, free = (self._decoder.repeat_penalty / 4, 2) if lenient else (self._decoder.repeat_penalty, 0)
        lowered = [
            Option(t, log_p - each * max(repeats.get(t, 0) - free, 0), luck) for t, log_p, luck in options
        ]
        return sorted(lowered, key=lambda option: -option.log_p)

    def _word(self, option: Option) -> str:
        return self._profile.texts[option.token].strip().casefold()

    def _is_content(self, option: Option) -> bool:
        profile = self._profile
        lifted = self._row.tokens or option.log_p - profile.opening[option.token] > _OPENING_LIFT
        return bool(profile.specific[option.token] and lifted and self._word(option) not in self._heard)

    def _among(self, options: list[Option], small_talk: bool = False) -> Option:
        at, decoder, force = len(self._row.tokens), self._decoder, self._force
        elders = [elder.tokens[: at + 1] for elder in self._row.elders]
        others = self._shown + [Words(ids, self._profile) for ids in elders]
        luck = decoder.temperature * (1 if small_talk else force * (_LUCK_AMONG_OTHERS if others else 1))

        def score(option: Option) -> float:
            if self._is_content(option):
                word = self._word(option)
                uses = force * sum(word in words for words in others) + _OWN_USE * (word in self._said)
            else:
                uses = 0 if small_talk else force * _PUTTING_OFF
            return option.log_p + luck * option.luck - decoder.avoidance * uses

        chosen = max(options, key=score)
        if self._is_content(chosen):
            self._force = max(force * _FADE, _LEAST_FORCE)
        return chosen
