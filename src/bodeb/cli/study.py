"""`bodeb study`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from bodeb import studies
from bodeb.cli.tables import print_table
from bodeb.studies.costs import TWO_CORES_GFLOPS, duration
from bodeb.studies.recipe_files import bundled, read_document
from bodeb.support.errors import BodebError
from bodeb.support.terminal import printable, stdout

_VERDICT_STYLES = {"reproduced": "green", "not reproduced": "red", "not testable": "dim"}


def study(
    *recipes: str,
    out: Path | None = None,
    scale: str | None = None,
    corpus: list[str] | None = None,
    model: list[str] | None = None,
    shard: str | None = None,
    dry_run: Annotated[bool, Parameter(negative=())] = False,
    gflops: float = TWO_CORES_GFLOPS,
    list_recipes: Annotated[bool, Parameter(name="--list", negative=())] = False,
) -> None:
    """Run a whole experiment from a recipe. The same command again resumes.

    Parameters
    ----------
    recipes
        TOML files, the names of bundled recipes, or `all` for every bundled one.
    out
        The folder for the work and the results. Recipes and processes that share it share their work.
    scale
        Which of the recipe's scales to run. The bundled ones have `paper`, `whole`, `cpu` and `smoke`.
    corpus
        NAME=PATH: a local corpus in place of the recipe's. May be repeated.
    model
        SYSTEM=FOLDER or CORPUS/SYSTEM=FOLDER: a finished model in place of training one. May be repeated.
    shard
        I/N: do only the I-th of N shares of the work, counting from 1.
    dry_run
        List the work and estimate its time, and do none of it.
    gflops
        The machine's speed in GFLOP/s, for the estimate. The default is two laptop cores'.
    list_recipes
        List the bundled recipes.
    """
    if list_recipes:
        titles = ([name, read_document(path)["title"]] for name, path in bundled().items())
        print_table(["Recipe", "Reproduces"], titles)
        return
    if out is None:
        raise BodebError(
            "give --out a folder for the work and the results. --list names the bundled recipes."
        )
    done = studies.study(
        recipes,
        out,
        scale=scale,
        corpora=_pairs("--corpus", corpus),
        models=_pairs("--model", model),
        shard=shard,
        dry_run=dry_run,
        gflops=gflops,
    )
    if dry_run:
        _print_work(done, gflops)
    for results in done.results.values():
        _print_results(results, out)
    if done.failures:
        lines = dict.fromkeys(
            "{system} on {corpus}, at {step}: {error}".format(**each) for each in done.failures
        )
        raise BodebError("\n  ".join(["part of the study failed. The same command tries it again.", *lines]))


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    """Either side may hold `=`: a sweep's row in its name, and any path."""
    pairs = {}
    for text in given or []:
        cuts = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
        name, path = next((cut for cut in cuts if cut[1] and Path(cut[1]).exists()), text.partition("=")[::2])
        if not (name and path):
            raise BodebError(f"{flag} {text}: write NAME=PATH.")
        pairs[name] = path
    return pairs


def _print_work(done: studies.Study, gflops: float) -> None:
    rows = [
        [job["step"], job["label"], duration(job["seconds"]) if job["pending"] else "done"]
        for job in done.work
    ]
    print_table(["Step", "For", "Estimate"], rows)
    pending = [job["seconds"] for job in done.work if job["pending"]]
    print(f"{len(pending)} of {len(rows)} jobs to do: about {duration(sum(pending))} at {gflops:g} GFLOP/s.")


def _print_results(results: dict, out: Path) -> None:
    stdout.print(printable(results["title"] or results["recipe"]), style="bold")
    if claims := results["claims"]:
        rows = ([c["says"], c["table"], Text(c["verdict"], _VERDICT_STYLES[c["verdict"]])] for c in claims)
        print_table(["Claim", "On", "Verdict"], rows)
    for name in results["files"]:
        if not name.endswith(".svg"):
            print(printable(str(out / name)))
    print()
