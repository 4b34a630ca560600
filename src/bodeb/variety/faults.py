"""What makes a candidate unfit, and the traces of a plan that can be taken off one."""

import re
from dataclasses import replace

from bodeb.engines.protocol import Generated, Token

_DISCLAIMER = re.compile(
    r"\b(as an? (ai|artificial|language model|text-based)"
    r"|i('m| am) (just |only )?an? (ai\b|artificial|language model|text-based)"
    r"|i (don't|do not) have (personal|feelings|the (ability|capability)|access to|a physical)"
    r"|sorry for (any|the) (confusion|misunderstanding)|(como|soy) (una )?(ia|inteligencia artificial)"
    r"|en tant qu'(ia|intelligence)|als (ki|künstliche))\b",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\bi (can't|cannot|won't|will not) (assist|help|comply|fulfil|provide|do that)", re.IGNORECASE
)
_LIST = re.compile(r"^\s*\d+[.)]\s", re.MULTILINE)
_LABEL = re.compile(r"[^\n:.!?]{1,60}:(?=\s)")
_PREAMBLE = re.compile(
    r"""(?: (?: [^\n"“]{0,160}: | [^\n"“]{0,120}\b(?:might|could|would)[ ][^\n"“]{2,60} ) \s* (?=["“])
        | (?:sure|certainly|of[ ]course|here)\b [^\n]{0,160}: \s*\n
    ) \s*""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = re.compile(r"[\"“]([^\"“”]+)[\"”]")
_PLACEHOLDER = re.compile(r"\[[A-Za-z][\w '/-]{1,40}\]")


def refuses(text: str) -> bool:
    return bool(_REFUSAL.search(text[:200].replace("’", "'")))


def disclaims(text: str) -> bool:
    return bool(_DISCLAIMER.search(text[:300].replace("’", "'")))


def is_unfit(reply: Generated, first: Generated) -> bool:
    """A disclaimer or a refusal, or a list where the first reply has none."""
    return bool(
        not reply.text
        or disclaims(reply.text)
        or refuses(reply.text)
        or (_LIST.search(reply.text) and not _LIST.search(first.text))
    )


def runs_on(reply: Generated, first: Generated) -> bool:
    """Cut at the limit of tokens, where the first reply ended in under half the length."""
    return reply.finish_reason == "length" != first.finish_reason and len(reply.text) > 2 * len(first.text)


def is_unfit_as_data(reply: Generated) -> bool:
    return reply.finish_reason == "length" or bool(_PLACEHOLDER.search(reply.text))


def shows_the_note(text: str, note: str) -> bool:
    """The first words of a note are an order, which no reply should repeat."""
    order = note.lstrip("(").casefold().split()[:3]
    return (
        len(order) == 3
        and note[:1] == "("
        and (note in text or text.casefold().lstrip("(").split()[:3] == order)
    )


def label_of(text: str, system: str | None) -> str:
    """An opening such as `Mira:` whose words the system prompt holds, and so probably demands."""
    label = _LABEL.match(text)
    return label[0] if label and label[0][:-1].strip("*") in (system or "") else ""


def unwrapped(reply: Generated, *, of_preamble: bool = False) -> Generated:
    """Without quotes around the whole, and perhaps without a line that only announces it."""
    preamble = _PREAMBLE.match(reply.text) if of_preamble else None
    text = reply.text[preamble.end() :] if preamble else reply.text
    if quoted := _QUOTED.fullmatch(text) or (preamble and _QUOTED.match(text)):
        text = quoted[1].strip()
    if text == reply.text:
        return reply
    start = "".join(token.text for token in reply.tokens).find(text)
    tokens: list[Token] = []
    for token in reply.tokens:
        if part := token.text[max(start, 0) : max(start + len(text), 0)]:
            tokens.append(
                token if part == token.text else replace(token, text=part, data=part.encode(), id=None)
            )
        start -= len(token.text)
    return replace(reply, text=text, tokens=tuple(tokens))
