"""One typography for both replies of a pair, so that only their words tell them apart.

It is applied as a pair is shown. The stored texts stay as the systems wrote them.
"""

import unicodedata

import regex

from bodeb.corpus.detokenize import detokenize

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}。、]"
_TYPOGRAPHY = [
    (r"</?s>|<\|?(?:bos|eos|pad|endoftext|im_end)\|?>|__eou__", ""),
    (r"[‘’‚]", "'"),
    (r"[“”„]|''|(?<!`)``(?!`)", '"'),
    (r"[^\S\n]*\n\s*\n", "\n"),
    (r"(?<=\S)[^\S\n]+", " "),
    (r" ?— ?| (?:--|–) |(?<=\w)--(?=\w)", " — "),
    (rf"(?<={_UNSPACED}) | (?={_UNSPACED})", ""),
]
_SPLIT_WORD = r"(?i)(?<=\w) (?=n't\b)|(?<=\b(?:gon|wan)) (?=na\b)|(?<=\bgot) (?=ta\b)|(?<=\bcan) (?=not\b)"
_INSIDE_A_WORD = r"(?<=\w) [-/@] (?=\w)|(?<=\d)\. (?=\d)|(?<=\d), (?=\d{3}\b)"
_LOST_CAPITAL = regex.compile(r"(?:^|[.?!] )\W*\p{Ll}|(?<!\S)i\b")


def _plain(text: str) -> str:
    """With one form of each quote, dash and space, and without a decoder's marks."""
    text = unicodedata.normalize("NFC", text)
    text = regex.sub(r"\p{P}", lambda mark: unicodedata.normalize("NFKC", mark[0]), text)
    for pattern, replacement in _TYPOGRAPHY:
        text = regex.sub(pattern, replacement, text)
    return text.strip()


def alike(*replies: str) -> list[str]:
    """What one reply has lost cannot be put back for certain, so the others lose it too."""
    texts = [_plain(reply) for reply in replies]
    if any(map(_looks_tokenised, texts)):
        texts = [_respaced(text) for text in texts]
    if any(_LOST_CAPITAL.search(text) or text.isupper() for text in texts):
        texts = [text.lower() for text in texts]
    if any(text[-1:].isalnum() for text in texts):
        texts = [regex.sub(r"(?<!\.)[.。]$", "", text) for text in texts]
    return texts


def _looks_tokenised(text: str) -> bool:
    return detokenize(text).split() != text.split() or bool(regex.search(r"\w - \w|\w ' \w", text))


def _respaced(text: str) -> str:
    """Split at every mark and closed up by rule, so that its own spacing leaves no trace."""
    tokens = regex.findall(r"\w+|\S", regex.sub(_SPLIT_WORD, "", text))
    closed = regex.sub(_INSIDE_A_WORD, lambda found: found[0].replace(" ", ""), detokenize(" ".join(tokens)))
    return _plain(closed)
