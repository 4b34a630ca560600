"""`bodeb evaluate`."""

import json
import math
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.table import Column

from bodeb.cli.tables import numbers, print_table
from bodeb.scoring.evaluate import Scores
from bodeb.scoring.evaluate import evaluate as score
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import ReplyLayout
from bodeb.support.files import outputs, write_text
from bodeb.support.terminal import printable, stdout

_BAR = 24


def evaluate(
    replies: Path,
    /,
    *,
    metrics: list[str] | None = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    per_reply: Path | None = None,
    layout: Annotated[ReplyLayout | None, Parameter(name="*", group="Reading")] = None,
    options: Annotated[ScoreOptions | None, Parameter(name="*", group="Scoring")] = None,
) -> None:
    """Score replies from any system.

    Parameters
    ----------
    replies
        JSON Lines or a table with `context`, `response` and `reference`, or text with one reply a line.
    metrics
        Names with commas between, such as `dist2,coherence`, or a set. `words` is every metric that needs no
        model. `default` adds `coherence` and others that download models on first use. `all` adds the
        signals behind `coherence`. Any other name is a numeric field of the replies.
    as_json
        Print JSON instead of a table.
    per_reply
        Also write each reply's scores to this JSON Lines file, in the order of the input.
    """
    layout = layout or ReplyLayout()
    with outputs(per_reply, reads=[replies, *layout.side_files]):
        scores = score(read_replies(replies, layout), metrics, options)
        if per_reply:
            write_text(per_reply, "".join(json.dumps(row) + "\n" for row in scores.per_reply))
    if as_json:
        fields: dict[str, object] = {"metrics": scores.metrics, "signature": scores.signature}
        fields |= {"replies": scores.count, "left_out": scores.left_out}
        print(json.dumps(fields | {"undefined": scores.undefined, "growth": scores.growth}, indent=2))
    else:
        _print_scores(scores)
        if scores.growth:
            _print_growth(scores.growth)
        stdout.print(printable(scores.signature), soft_wrap=True, style="dim")


def _print_growth(curves: dict[str, list[float]]) -> None:
    """The bars are of the last curve, which is the strictest."""
    block, most = "█" if stdout.encoding.startswith("utf") else "#", [*curves.values()][-1][-1]
    rows = (
        [f"{draws:,}", *(f"{each:,.1f}" for each in counts), block * math.ceil(_BAR * counts[-1] / most)]
        for draws, *counts in zip(*curves.values(), strict=True)
    )
    titles = (name.replace("_", " ").capitalize() for name in curves)
    print_table([*numbers(*titles), Column("Mean of a context", style="dim", no_wrap=True)], rows)


def _print_scores(scores: Scores) -> None:
    rows, over = [], f"Over {scores.count:,} {'reply' if scores.count == 1 else 'replies'}"
    for name, value in scores.metrics.items():
        metric = scores.catalog[name]
        note = metric.meaning
        if value is None:
            note = f"undefined: needs {metric.needs or ('numbers' if metric.is_own else 'more text')}"
        elif name in scores.left_out:
            note += f" ({scores.left_out[name]:,} left out)"
        rows.append([name, metric.format(value), note])
    print_table([Column("Metric", no_wrap=True), *numbers("Score"), Column(over, style="dim")], rows)
