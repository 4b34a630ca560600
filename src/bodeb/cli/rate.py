"""`bodeb rate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich import box
from rich.table import Table

from bodeb.scoring.comparison.comparing import named_files
from bodeb.scoring.outputs import check_output
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import ReplyLayout
from bodeb.serving.extra import require_serve_extra
from bodeb.serving.rating.plan import Plan, make_plan
from bodeb.serving.rating.store import RatingStore
from bodeb.serving.rating.summary import Summary, answers_csv, summarize, summary_csv
from bodeb.serving.settings import RatingAccess, SampleSettings
from bodeb.support.errors import BodebError
from bodeb.support.files import write_text
from bodeb.support.terminal import log, printable, stdout


def rate(
    *files: Path,
    db: Path = Path("ratings.sqlite"),
    names: list[str] | None = None,
    summary: Annotated[bool, Parameter(group="Results", negative=())] = False,
    as_json: Annotated[bool, Parameter(name="--json", group="Results", negative=())] = False,
    out: Annotated[Path | None, Parameter(group="Results")] = None,
    answers: Annotated[Path | None, Parameter(group="Results")] = None,
    sample: Annotated[SampleSettings | None, Parameter(name="*", group="Sample")] = None,
    access: Annotated[RatingAccess | None, Parameter(name="*", group="Access")] = None,
    layout: Annotated[ReplyLayout | None, Parameter(name="*", group="Reading")] = None,
) -> None:
    """Have people rate systems' replies, blind, in a browser. The same command again resumes.

    Parameters
    ----------
    files
        The system to judge, then each one to set it against, in any form that `bodeb evaluate` reads.
        Leave them out to go on with the ratings in `--db`.
    db
        The SQLite file that keeps the sample and the answers.
    names
        The systems' names, with commas between; by default the files'. Raters never see them.
    summary
        Print wins, ties, losses and Fleiss' kappa so far, and start no server.
    as_json
        The same, as JSON.
    out
        The same, and write it to this CSV file.
    answers
        The same, and write every answer to this CSV file.
    """
    if not files and (names or (sample and sample.model_fields_set)):
        raise BodebError(
            f"the sample and the names are stored in {db}. Leave out their flags, or give the files."
        )
    plan = None
    if files:
        systems = {name: read_replies(file, layout) for name, file in named_files(files, names).items()}
        plan = make_plan(systems, sample or SampleSettings())
    if out and answers and out.resolve() == answers.resolve():
        raise BodebError(f"--out and --answers are both {out}. Give each a file of its own.")
    for target in filter(None, [out, answers]):
        check_output(target, [db, *files, *(layout.side_files if layout else [])])

    if not (summary or as_json or out or answers):
        store = _collect(db, plan, access or RatingAccess())
    else:
        store = RatingStore(db, plan if db.exists() else None)
    given = store.answers()
    results = summarize(store.plan, given)
    if out:
        write_text(out, summary_csv(results))
        log.info(f"Wrote {out}")
    if answers:
        write_text(answers, answers_csv(store.plan, given))
        log.info(f"Wrote {answers}")
    if as_json:
        print(json.dumps(asdict(results), indent=2))
    else:
        _show(results)


def _collect(db: Path, plan: Plan | None, access: RatingAccess) -> RatingStore:
    require_serve_extra("rate")
    from bodeb.serving.listening import listen, run_server
    from bodeb.serving.rating.app import rating_app

    listener = listen(access)
    with listener.socket:
        store = RatingStore(db, plan)

        def announce() -> None:
            log.info(f"{len(store.plan.pairs):,} pairs for each rater. Answers go to {db}. Ctrl-C stops.")
            print(f"Raters open {listener.url}", flush=True)

        run_server(rating_app(store, listener), listener, announce)
    return store


def _show(summary: Summary) -> None:
    if not summary.raters:
        stdout.print("Nobody has rated yet.")
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(printable(f"{summary.results[0].system} against"), overflow="fold")
    table.add_column("On")
    for title in ("Win", "Tie", "Loss", "Kappa", "p", "Ratings"):
        table.add_column(title, justify="right", no_wrap=True)
    above = None
    for result in summary.results:
        shares = result.win_percent, result.tie_percent, result.loss_percent
        table.add_row(
            "" if result.opponent == above else printable(result.opponent),
            result.criterion,
            *(_figure(share, "{:.0f}%") for share in shares),
            _figure(result.kappa, "{:.2f}"),
            _figure(result.p_value, "{:.2g}"),
            f"{result.ratings:,}",
        )
        above = result.opponent
    stdout.print(table)
    progress = ", ".join(f"{rater} {done:,}" for rater, done in summary.raters.items())
    stdout.print(printable(f"Pairs rated, of {summary.pairs:,}: {progress}."), style="dim")


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)
