"""`bodeb rate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.table import Column

from bodeb.cli.tables import numbers, print_table
from bodeb.rating.plan import CRITERIA, Plan, make_plan
from bodeb.rating.settings import RatingAccess, SampleSettings
from bodeb.rating.store import RatingStore
from bodeb.rating.summary import Summary, answers_csv, summarize, summary_csv
from bodeb.scoring.comparison.comparing import named_files
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import ReplyLayout
from bodeb.serving.extra import require_serve_extra
from bodeb.support.errors import BodebError
from bodeb.support.files import outputs, write_text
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

    if not (summary or as_json or out or answers):
        store = _collect(db, plan, access or RatingAccess())
    else:
        store = RatingStore(db, plan if db.exists() else None)
    given = store.answers()
    results = summarize(store.plan, given)
    with outputs(out, answers, reads=[db, *files, *(layout.side_files if layout else [])]):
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
    from bodeb.rating.app import rating_app
    from bodeb.serving.listening import listen, run_server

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
    rows = (
        [
            each.opponent if each.criterion == CRITERIA[0] else "",
            each.criterion,
            *(_figure(share, "{:.0f}%") for share in (each.win_percent, each.tie_percent, each.loss_percent)),
            _figure(each.kappa, "{:.2f}"),
            _figure(each.p_holm, "{:.2g}"),
            f"{each.ratings:,}",
        ]
        for each in summary.results
    )
    against = Column(printable(f"{summary.results[0].system} against"), overflow="fold")
    print_table([against, "On", *numbers("Win", "Tie", "Loss", "Kappa", "p", "Ratings")], rows)
    progress = ", ".join(f"{rater} {done:,}" for rater, done in summary.raters.items())
    stdout.print(printable(f"Pairs rated, of {summary.pairs:,}: {progress}."), style="dim")


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)
