"""Score several systems on the same contexts, with intervals and paired tests."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bodeb.scoring.catalog import Metric
from bodeb.scoring.choosing import Wishes, choose_metrics, warn_of_idle_options, why_undefined
from bodeb.scoring.comparison.alignment import Aligned, align
from bodeb.scoring.comparison.cells import cells_and_leads
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.controls import control_rows
from bodeb.scoring.comparison.findings import Cell, Column, CompareOptions, System
from bodeb.scoring.evaluate import measure, signature
from bodeb.scoring.measurement import Rows, average, defined
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import Replies, as_replies
from bodeb.scoring.reply import Reply, ReplyLayout
from bodeb.scoring.sample import Sample
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log


def compare(
    systems: Mapping[str, Replies] | Sequence[str | os.PathLike[str]],
    metrics: Wishes = None,
    options: CompareOptions | None = None,
    scoring: ScoreOptions | None = None,
    layout: ReplyLayout | None = None,
) -> Comparison:
    """Compare files of replies, or a dict from each system's name to its file or list of replies."""
    options, scoring = options or CompareOptions(), scoring or ScoreOptions()
    sources = systems if isinstance(systems, Mapping) else name_files(systems)
    if not sources:
        raise BodebError("There is nothing to compare. Give at least one file of replies.")
    aligned = align(
        {name: as_replies(source, layout) for name, source in sources.items()},
        shared_only=options.shared_only,
    )
    firsts = {name: [draws[0] for draws in each] for name, each in aligned.draws.items()}
    contexts, *_ = firsts.values()
    controls = control_rows(options.controls, contexts, aligned.dialogue, options.seed)
    firsts |= {(f"{name} (control)" if name in sources else name): rows for name, rows in controls.items()}
    baseline = _baseline(options.baseline, list(firsts))

    most_draws = {name: min(map(len, each)) for name, each in aligned.draws.items()}
    draws = {name: count for name, count in most_draws.items() if count > 1}
    every = [reply for replies in firsts.values() for reply in replies]
    chosen = choose_metrics(metrics, every, has_draws=bool(draws), has_corpus=bool(scoring.train_corpus))
    warn_of_idle_options(scoring, names := list(chosen))
    among_draws = {name: each for name, each in chosen.items() if each.needs == "draws"}
    of_firsts = {name: each for name, each in chosen.items() if name not in among_draws}
    columns = _first_reply_columns(firsts, aligned.dialogue, of_firsts, scoring)
    columns |= _draw_columns(aligned, draws, among_draws, scoring)
    columns = {name: columns[name] for name in names}

    cells, top_two, options = cells_and_leads(columns, chosen, list(sources), baseline, options)
    notes = aligned.notes + _draw_notes(aligned, draws if among_draws else {})
    for note in notes:
        log.info(note)
    for name, metric in chosen.items():
        if metric.is_named and (lacking := [each for each in sources if (name, each) not in cells]):
            whose = f" for {', '.join(lacking)}" if len(lacking) < len(sources) else ""
            notes.append(f"{metric.label} cannot be computed{whose}: {why_undefined(metric)}.")
            log.warning(notes[-1])
    if "coherence" in columns and (
        warning := _above_people(columns["coherence"], list(sources), contexts, scoring)
    ):
        log.warning(warning)
        notes.append(warning)
    return Comparison(
        systems={
            name: System(
                name,
                is_control=name not in sources,
                scores={metric: cells.get((metric, name), Cell(None)) for metric in names},
                replies=[replies[row] for row in aligned.as_filed],
                coherence=_per_reply(columns.get("coherence"), name, aligned.as_filed),
            )
            for name, replies in firsts.items()
        },
        metrics=names,
        contexts=len(contexts),
        dialogues=int(aligned.dialogue.max()) + 1,
        baseline=baseline,
        top_two=top_two,
        options=options,
        signature=signature({name: column.measurement for name, column in columns.items()}, len(contexts)),
        notes=notes,
        columns=columns,
        catalog=chosen,
    )


def name_files(paths: Sequence[str | os.PathLike[str]]) -> dict[str, Path]:
    """Each file under the shortest kind of name that tells them all apart."""
    if not all(isinstance(path, str | os.PathLike) for path in paths) or isinstance(paths, str):
        raise BodebError("Give compare a list of files, or a dict from each system's name to its replies.")
    files = [Path(path) for path in paths]
    for names in (
        [file.stem for file in files],
        [file.absolute().parent.name for file in files],
        [file.name for file in files],
        [str(file) for file in files],
    ):
        if len(set(names)) == len(files):
            return dict(zip(names, files, strict=True))
    return {f"{file.stem} ({number})": file for number, file in enumerate(files, 1)}


def named_files(files: Sequence[Path], names: list[str] | None) -> dict[str, Path]:
    if not names:
        return name_files(files)
    listed = [name.strip() for name in ",".join(names).split(",")]
    if len(listed) != len(files) or len(set(filter(None, listed))) != len(files):
        raise BodebError(
            f"--names needs {len(files)} different names, one a file, but has: {', '.join(listed)}."
        )
    return dict(zip(listed, files, strict=True))


def _baseline(wanted: str | None, names: list[str]) -> str | None:
    if wanted is None:
        return names[0]
    for spelling in (wanted, Path(wanted).stem):
        if spelling in names:
            return spelling
    if wanted != "best":
        raise BodebError(
            f"No system is called {wanted!r}. Set --baseline to one of {', '.join(names)}, or best."
        )
    return None


def _pool(replies: Mapping[str, list[Reply]]) -> tuple[list[Reply], dict[str, Rows]]:
    pooled = [reply for each in replies.values() for reply in each]
    return pooled, dict(zip(replies, np.split(np.arange(len(pooled)), len(replies)), strict=True))


def _first_reply_columns(
    firsts: Mapping[str, list[Reply]], dialogue: Rows, chosen: Mapping[str, Metric], scoring: ScoreOptions
) -> dict[str, Column]:
    # Every system gets the same dialogues, and copies of its own, so that `ruts` holds it to its own words.
    ids = [reply.dialogue_id for reply in next(iter(firsts.values()))]
    pooled, rows = _pool(
        {
            name: [
                replace(reply, dialogue_id=each and f"{at}/{each}")
                for reply, each in zip(replies, ids, strict=True)
            ]
            for at, (name, replies) in enumerate(firsts.items())
        }
    )
    return {
        name: Column(each, rows, dialogue)
        for name, each in measure(Sample(pooled, scoring), chosen, chosen).items()
    }


def _draw_columns(
    aligned: Aligned, draws: Mapping[str, int], chosen: Mapping[str, Metric], scoring: ScoreOptions
) -> dict[str, Column]:
    """Variety grows with the number of draws, so every system is cut to the same number."""
    if not draws:
        return {name: Column(average([], "draws=1"), {}, aligned.dialogue) for name in chosen}
    count = min(draws.values())
    pooled, rows = _pool({name: [r for each in aligned.draws[name] for r in each[:count]] for name in draws})
    sample = Sample(pooled, scoring, groups=np.arange(len(pooled)).reshape(-1, count).tolist())
    dialogue = np.repeat(aligned.dialogue, count)
    return {name: Column(each, rows, dialogue) for name, each in measure(sample, chosen, chosen).items()}


def _draw_notes(aligned: Aligned, draws: Mapping[str, int]) -> list[str]:
    if all(len(each) == 1 for contexts in aligned.draws.values() for each in contexts):
        return []
    but = f", except for variety among draws, which uses the first {min(draws.values())}" if draws else ""
    return [f"Where a context has several replies, only the first is scored{but}."]


def _above_people(
    column: Column, rivals: list[str], contexts: list[Reply], scoring: ScoreOptions
) -> str | None:
    answered = [row for row, reply in enumerate(contexts) if reply.references and reply.context]
    if not answered:
        return None
    people = [Reply(contexts[row].context, contexts[row].references[0]) for row in answered]
    theirs = measure(Sample(people, scoring), ["coherence"])["coherence"].on(np.arange(len(people)))
    scores = {name: column.measurement.on(column.rows[name][answered]) for name in rivals}
    # A file of the references themselves differs from them only by rounding.
    above = [f"{name} ({score:.3f})" for name, score in scores.items() if score > theirs + 0.001]
    if not above:
        return None
    return (
        f"Coherence is above the human replies' ({theirs:.3f}) for {', '.join(above)}. "
        "That usually means a gamed judge, so read the replies before believing it."
    )


def _per_reply(column: Column | None, name: str, order: list[int]) -> list[float | None]:
    if column is None or column.measurement.each is None:
        return []
    return [defined(value) for value in column.measurement.each[column.rows[name][order]]]
