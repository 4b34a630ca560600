"""`bodeb evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich import box
from rich.table import Table

from bodeb.scoring.evaluate import Scores
from bodeb.scoring.evaluate import evaluate as score
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.outputs import check_output
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import ReplyLayout
from bodeb.support.files import write_text
from bodeb.support.terminal import printable, stdout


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
    if per_reply:
        check_output(per_reply, [replies, *layout.side_files])
    scores = score(read_replies(replies, layout), metrics, options)
    if per_reply:
        write_text(per_reply, "".join(json.dumps(row) + "\n" for row in scores.per_reply))
    if as_json:
        fields: dict[str, object] = {"metrics": scores.metrics, "signature": scores.signature}
        fields |= {"replies": scores.count, "left_out": scores.left_out}
        print(json.dumps(fields | {"undefined": scores.undefined}, indent=2))
    else:
        stdout.print(_table(scores))
        stdout.print(printable(scores.signature), soft_wrap=True, style="dim")


def _table(scores: Scores) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Metric", no_wrap=True)
    table.add_column("Score", justify="right", no_wrap=True)
    table.add_column(f"Over {scores.count:,} {'reply' if scores.count == 1 else 'replies'}", style="dim")
    for name, value in scores.metrics.items():
        metric = scores.catalog[name]
        note = metric.meaning
        if value is None:
            note = f"undefined: needs {metric.needs or ('numbers' if metric.is_own else 'more text')}"
        elif name in scores.left_out:
            note += f" ({scores.left_out[name]:,} left out)"
        table.add_row(printable(name), metric.format(value), note)
    return table
