"""Stop strings: how much of a growing reply may be shown, and where it ends."""

from collections.abc import Sequence
from dataclasses import replace

from bodeb.engines.protocol import Generated, Token


def apply_stops(reply: Generated, stops: Sequence[str]) -> Generated:
    """The reply up to its first stop string. An unfinished one also loses an ending that may grow into one."""
    text = reply.text
    if not stops:
        return reply
    # The one that is complete first, so that the cut is the same however many tokens came at once.
    if found := [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]:
        end = min(found)[1]
        tokens = _tokens_within(reply, end, whole=False)
        return replace(reply, text=text[:end], tokens=tokens, finish_reason="stop")
    if reply.finish_reason:
        return reply
    starts = range(max(len(text) - max(map(len, stops)) + 1, 0), len(text))
    end = next((at for at in starts if any(stop.startswith(text[at:]) for stop in stops)), len(text))
    return replace(reply, text=text[:end], tokens=_tokens_within(reply, end, whole=True))


def _tokens_within(reply: Generated, end: int, *, whole: bool) -> tuple[Token, ...]:
    """Those that begin before `end` of the text. One that crosses it is cut there, or if `whole` left out."""
    spelt = "".join(token.text for token in reply.tokens)
    room = end + spelt.index(reply.text)  # which may have lost spaces at its start
    kept = []
    for token in reply.tokens:
        if room <= 0 or (whole and len(token.text) > room):
            break
        text = token.text[:room]
        kept.append(token if text == token.text else replace(token, text=text, data=text.encode()))
        room -= len(token.text)
    return tuple(kept)
