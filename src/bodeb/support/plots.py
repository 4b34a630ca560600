"""One look for every plot, and SVG that is the same byte for byte when the figures are."""

import io
import warnings

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's colours and two more, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5cd6", "#8c6d31")
GREY = "#868e99"
"""Seen on a light page and on a dark one."""


def svg(figure: Figure, *, transparent: bool = False) -> str:
    """For a file, or to stand inside a page."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # a name may hold dollars
    written, metadata = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
    with rc_context({"svg.hashsalt": "bodeb", "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's own fonts draw the text
        figure.savefig(written, format="svg", metadata=metadata, transparent=transparent)
    return written.getvalue()[written.getvalue().index("<svg") :]
