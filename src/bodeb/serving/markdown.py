"""A reply's Markdown as HTML for the chat page. Its own HTML stays text, and nothing in it loads by itself."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

_NOT_EMPHASIS = re.compile(r"_+|(?<=[\w)])\*+(?=[\w(])")
# CommonMark shows both as backticks. A reply that was stopped may end in the first.
_HALF_A_FENCE = re.compile(r"\n *``?\Z")
_FENCE_AFTER_PROSE = re.compile(r"^(?![-*>\d. ]*+```)([^`\n]++)(?=```\w*$)", re.MULTILINE)


def _literal_marks(state: StateInline, silent: bool) -> bool:
    """CommonMark would take the stars out of 2*3*4, and the underscores out of __init__."""
    found = _NOT_EMPHASIS.match(state.src, state.pos, state.posMax)
    if found:
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


_PARSER = _Parser("commonmark", {"html": False, "breaks": True}).enable("table")
# The last three would hide or change what the model wrote.
_PARSER.disable(["image", "entity", "escape", "reference"])
_PARSER.inline.ruler.before("emphasis", "literal_marks", _literal_marks)


def to_html(text: str) -> str:
    text = _FENCE_AFTER_PROSE.sub(r"\1\n", _HALF_A_FENCE.sub("", text))
    # The page's content security policy forbids the inline styles that align a table's columns.
    return str(_PARSER.render(text)).replace(' style="text-align:', ' align="')
