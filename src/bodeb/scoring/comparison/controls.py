"""Replies that need no system, which show what a score's range means on these contexts."""

from collections.abc import Sequence

import numpy as np

from bodeb.scoring.measurement import Rows
from bodeb.scoring.reply import Reply
from bodeb.scoring.words import words
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

CONSTANT_REPLY = "I don't know."
CONTROLS = {
    "human": "the first reference",
    "shuffled": "the reference from another dialogue",
    "echo": "the last turn, repeated",
    "parrot": "the last turn's words, strung together in another order",
    "constant": f'always "{CONSTANT_REPLY}"',
    "loop": "the reference's first words, over and over",
}
_NEEDS_REFERENCES = ("human", "shuffled", "loop")
_PRONOUNS = {"i": "you", "my": "your", "i'm": "you're", "i've": "you've", "i'll": "you'll", "mine": "yours"}
_TURNED_ROUND = {**_PRONOUNS, **{theirs: ours for ours, theirs in _PRONOUNS.items()}, "me": "you"}
_OPENINGS = ("Yes,", "Oh,", "Well,", "Right, so", "I see,")
_ENDINGS = ("I think.", "of course.", "you know.", "really.")
_MOST_RUNS = 5


def control_rows(
    wanted: Sequence[str], like: Sequence[Reply], dialogue: Rows, seed: int
) -> dict[str, list[Reply]]:
    """Each wanted control's replies to the contexts of `like`. `all` is every control that they allow."""
    names = ",".join(wanted).replace(",", " ").lower().split()
    if unknown := set(names) - {*CONTROLS, "all"}:
        raise BodebError(f"There is no control {min(unknown)!r}. Choose among {', '.join(CONTROLS)}, or all.")
    rows = {}
    for name in CONTROLS:
        lack = _lack(name, like, dialogue)
        if lack and name in names:
            raise BodebError(f"The {name} control needs {lack}. Leave it out of --controls.")
        if not lack and (name in names or "all" in names):
            rows[name] = _replies(name, like, dialogue, seed)
    return rows


def _lack(name: str, like: Sequence[Reply], dialogue: Rows) -> str | None:
    if name in _NEEDS_REFERENCES and (count := sum(not reply.references for reply in like)):
        return f"a reference for every context, and {count:,} have none"
    if name in ("echo", "parrot") and (count := sum(not reply.context for reply in like)):
        return f"every reply's context, and {count:,} have none"
    if name == "shuffled" and 2 * np.bincount(dialogue).max() > len(like):
        return "more dialogues to shuffle among"
    return None


def _replies(name: str, like: Sequence[Reply], dialogue: Rows, seed: int) -> list[Reply]:
    if name == "human":  # it is not scored against itself, but against any other references
        return [Reply(reply.context, reply.references[0], reply.references[1:]) for reply in like]
    if name == "shuffled":
        texts = [like[row].references[0] for row in _from_other_dialogues(dialogue, seed)]
    elif name == "echo":
        texts = [reply.context[-1] for reply in like]
    elif name == "parrot":
        texts = [parrot(reply.context[-1], seed) for reply in like]
    elif name == "loop":
        texts = [" ".join(reply.references[0].split()[:4] * 4) for reply in like]
    else:
        texts = [CONSTANT_REPLY] * len(like)
    return [Reply(reply.context, text, reply.references) for reply, text in zip(like, texts, strict=True)]


def parrot(turn: str, seed: int) -> str:
    """The turn with its pronouns swapped, cut into runs of three words, shuffled, and set between fillers.

    It has the turn's topic and phrases, which relevance rewards, and too few of its word pairs to be an echo.
    """
    random = np.random.default_rng(derive_seed(seed, turn))
    said = [_TURNED_ROUND.get(word, word) for word in words(turn)]
    runs = [" ".join(said[at : at + 3]) for at in range(0, len(said), 3)]
    body = ", ".join(random.permutation(runs)[:_MOST_RUNS])
    return f"{random.choice(_OPENINGS)} {body}, {random.choice(_ENDINGS)}"


def _from_other_dialogues(dialogue: Rows, seed: int) -> Rows:
    """A permutation with no row left in its own dialogue: line them up, and shift by the longest."""
    random = np.random.default_rng(seed)
    line = np.lexsort((random.random(len(dialogue)), random.permutation(dialogue.max() + 1)[dialogue]))
    source = np.empty_like(line)
    source[line] = np.roll(line, np.bincount(dialogue).max())
    return source
