"""`bodeb demo`."""

import shlex
from pathlib import Path

from rich import box
from rich.table import Table

from bodeb.support.files import outputs
from bodeb.support.terminal import printable, stdout

_SHOWN = 8


def demo(*, out: Path = Path("bodeb-demo"), base: str | None = None) -> None:
    """Answer one prompt beside temperature; then train briefly on a bundled sample, and compare three decoders.

    Parameters
    ----------
    out
        The folder for the model, its replies and the report.
    base
        Another model to start from.
    """
    from bodeb.studies.demo import METRICS, QUESTION, REPORT, first_look, run_demo

    stdout.print(QUESTION, style="bold")
    for name, texts in first_look(base):
        stdout.print(f"\n{name}:", style="bold")
        stdout.print(*(f"  {printable(' '.join(text.split()))}" for text in texts), sep="\n", soft_wrap=True)
    stdout.print(
        "\nThat needed no training. Next comes a short run of the paper's method, on a bundled sample.\n"
    )
    with outputs(out / REPORT):
        comparison = run_demo(out, base)
    systems = comparison.systems.values()
    names = [system.name for system in systems]
    rows = list(zip(*(system.replies for system in systems), strict=True))
    replies = Table("Last turn", *names, box=box.SIMPLE_HEAD, leading=1, pad_edge=False)
    for row in rows[:: len(rows) // _SHOWN][:_SHOWN]:
        replies.add_row(printable(row[0].context[-1]), *(printable(reply.response) for reply in row))
    scores = Table("", *METRICS, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for system in systems:
        scores.add_row(
            system.name, *(comparison.catalog[name].format(system.scores[name].value) for name in METRICS)
        )
    stdout.print(replies, scores)
    stdout.print(
        "Bayesian is the paper's decoding, with twice its noise. Varied is the default, before calibration. "
        f"The {len(rows)} contexts are model-written, and too few to be evidence."
    )
    stdout.print(printable(f"Talk to it: bodeb chat {shlex.quote(str(out / 'model'))}"), soft_wrap=True)
    stdout.print(printable(f"Open the report: {out / REPORT}"), soft_wrap=True)
