"""Recipes as jobs. A job's key is a digest of all that decides its result, so equal work is done once."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np

from bodeb.corpus import Corpus, open_corpus
from bodeb.corpus.splits import split_called
from bodeb.models.held_out import without_seen
from bodeb.models.seen import Seen, seen_by_base
from bodeb.scoring.choosing import choose_metrics
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.options import ScoreOptions
from bodeb.studies import migrations
from bodeb.studies.job import Job
from bodeb.studies.recipe import Recipe, grouped, require_known
from bodeb.studies.recipe_files import read_recipe
from bodeb.studies.rows import RecipeRow, Step, all_rows, chosen_rows, names_of, rows_named
from bodeb.studies.workspace import Workspace
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

_MAKES_THE_MODEL = ("given", "train", "convert")
RowAndSeed = tuple[str, int]
"""A row's name, and a seed."""


@dataclass(frozen=True)
class StudyPlan:
    name: str
    scale: str | None
    recipe: Recipe
    corpora: dict[str, Corpus]
    rows: dict[str, RecipeRow]
    cells: dict[str, dict[str, list[Job]]]
    """By corpus and row, each seed's last job."""
    comparing: CompareOptions
    scoring: ScoreOptions

    @property
    def folder_name(self) -> str:
        return "-".join(filter(None, [self.name, self.scale]))

    def last_jobs(self) -> Iterator[Job]:
        return (job for rows in self.cells.values() for seeds in rows.values() for job in seeds)


def make_plans(
    paths: Sequence[Path],
    scale: str | None,
    corpora: Mapping[str, str],
    models: Mapping[str, str],
    workspace: Workspace,
) -> list[StudyPlan]:
    if len({path.stem for path in paths}) < len(paths):
        raise BodebError("two recipes have one name, so their results would share a folder. Rename one.")
    recipes = {path: _checked_recipe(path, scale) for path in paths}
    known = {name for recipe, _ in recipes.values() for name in recipe.corpora}
    require_known(corpora, sorted(known), "corpus", "--corpus")
    names = [
        prefix + name
        for recipe, rows in recipes.values()
        for prefix in ("", *(f"{corpus}/" for corpus in recipe.corpora))
        for name in names_of(rows)
    ]
    require_known(models, dict.fromkeys(names), "system", "--model")
    planner = _Planner(corpora, workspace)
    recipes = {
        path: (recipe, planner.as_begun(path, recipe, rows)) for path, (recipe, rows) in recipes.items()
    }
    for path, (recipe, rows) in recipes.items():
        planner.admit_stand_ins(path, recipe, rows, models)
    return [planner.plan(path, scale, recipe, rows) for path, (recipe, rows) in recipes.items()]


def _checked_recipe(path: Path, scale: str | None) -> tuple[Recipe, list[RecipeRow]]:
    """Every mistake in a recipe is met before any corpus is read."""
    recipe = read_recipe(path, scale)
    try:
        rows = all_rows(recipe)
        if not (chosen_rows(recipe, rows) or recipe.entropy):
            raise BodebError(
                'there is no system. Add one, such as [systems.plain] train.method = "finetune".'
            )
        choose_metrics(recipe.metrics)
        comparing, _ = grouped(recipe.compare, "compare", CompareOptions, ScoreOptions)
        if comparing.baseline:
            require_known(
                [comparing.baseline], ["best", *(row.name for row in rows)], "system", "compare.baseline"
            )
    except BodebError as error:
        raise BodebError(f"{path}: {error}") from None
    return recipe, rows


class _Planner:
    def __init__(self, corpus_stand_ins: Mapping[str, str], workspace: Workspace) -> None:
        self._corpus_stand_ins, self._workspace = corpus_stand_ins, workspace
        self._opened: dict[object, Corpus] = {}
        self._digests: dict[str, str] = {}
        self._replaced: dict[Job, Job] = {}

    def as_begun(self, path: Path, recipe: Recipe, rows: list[RecipeRow]) -> list[RecipeRow]:
        """A recipe that names no base goes on with the default under which its training began."""
        earlier = list(map(migrations.on_the_earlier_base, rows))
        origins = (
            self._as_written(row, corpus, seed, "").origin
            for row in earlier
            if row not in rows
            for corpus in self._corpora(path, recipe).values()
            for seed in recipe.seeds
        )
        return earlier if any(migrations.was_begun_earlier(job, self._workspace) for job in origins) else rows

    def admit_stand_ins(
        self, path: Path, recipe: Recipe, rows: list[RecipeRow], models: Mapping[str, str]
    ) -> None:
        """A folder replaces the job that makes a system's model, so all that share the model get it too."""
        for name, corpus in self._corpora(path, recipe).items():
            # The names with a corpus come last, and so override those without.
            for wanted, folder in sorted(models.items(), key=lambda pair: pair[0].startswith(f"{name}/")):
                if not any(Path(folder, file).is_file() for file in ("config.json", "bodeb.json")):
                    raise BodebError(f"--model {wanted}: {folder} is not a model folder. Check the path.")
                for row in rows_named(rows, wanted.removeprefix(f"{name}/")):
                    for seed in recipe.seeds:
                        maker = self._as_written(row, corpus, seed, "").latest(*_MAKES_THE_MODEL)
                        assert maker is not None
                        self._replaced[maker] = self._given(folder, corpus, stands_in_for=maker.key)

    def plan(self, path: Path, scale: str | None, recipe: Recipe, rows: list[RecipeRow]) -> StudyPlan:
        comparing, scoring = grouped(recipe.compare, "compare", CompareOptions, ScoreOptions)
        settings = {"metrics": recipe.metrics, **scoring.model_dump(mode="json", exclude_defaults=True)}
        score = Step("score", settings, settings)
        corpora, chosen = self._corpora(path, recipe), chosen_rows(recipe, rows)
        by_name = {row.name: row for row in chosen}
        cells: dict[str, dict[str, list[Job]]] = {name: {} for name in corpora}
        for name, corpus in corpora.items():
            written = {}
            for row, seed in product(chosen, recipe.seeds):
                if row.corpora is None or name in row.corpora:
                    label = f"{row.name} on {name}" + (f", seed {seed}" if len(recipe.seeds) > 1 else "")
                    written[row.name, seed] = self._replying(row, corpus, seed, label)
            for (row_name, seed), job in self._alike(written, by_name, corpus).items():
                cells[name].setdefault(row_name, []).append(self._job(score, job.label, corpus, seed, job))
        return StudyPlan(path.stem, scale, recipe, corpora, by_name, cells, comparing, scoring)

    def _alike(
        self, written: dict[RowAndSeed, Job], rows: dict[str, RecipeRow], corpus: Corpus
    ) -> dict[RowAndSeed, Job]:
        """A table's replies, by one release's decoder, to contexts that none of its models was trained on."""
        starts = {
            job.origin.flags.get("model") or job.origin.flags.get("base", "") for job in written.values()
        }
        seen = Seen(reduce(np.union1d, (seen_by_base(each, corpus).pairs for each in starts), Seen().pairs))
        unseen = {split: without_seen(corpus, split, seen) for split in ("test", "validation")}
        earlier, today = {}, {}
        for (row, seed), job in written.items():
            step = rows[row].steps[-1]
            answered = unseen.get(split_called(job.flags.get("split", "test")) or "", corpus)
            earlier[row, seed] = self._job(
                migrations.with_the_earlier_key(step), job.label, corpus, seed, job.needs
            )
            today[row, seed] = self._job(
                migrations.with_todays_decoder(step), job.label, answered, seed, job.needs
            )
        is_finished = all(
            migrations.was_finished_earlier(job, self._workspace) and not self._workspace.remaining(job)
            for job in set(earlier.values()) - set(today.values())
        )
        return earlier if is_finished else today

    def _corpora(self, path: Path, recipe: Recipe) -> dict[str, Corpus]:
        corpora = {}
        for name in recipe.only_corpora or recipe.corpora:
            source, reading = recipe.corpora[name].source, recipe.corpora[name].reading
            if not (source := self._corpus_stand_ins.get(name, source)):
                raise BodebError(f"{path}: corpora.{name} has no source. Give one with --corpus {name}=PATH.")
            if (source, reading) not in self._opened:
                self._opened[source, reading] = open_corpus(source, reading).for_training()
            whole, fewer = self._opened[source, reading], recipe.corpora[name].train_dialogues
            corpora[name] = whole.with_fewer(fewer) if fewer else whole
        return corpora

    def _as_written(self, row: RecipeRow, corpus: Corpus, seed: int, label: str) -> Job:
        return self._chained(
            self._given(row.model, corpus) if row.model else None, row.steps, corpus, seed, label
        )

    def _replying(self, row: RecipeRow, corpus: Corpus, seed: int, label: str) -> Job:
        """The row's steps, from the last one that has a stand-in."""
        written = self._as_written(row, corpus, seed, label)
        for later, job in enumerate(reversed(written.chain)):
            if job in self._replaced:
                return self._chained(self._replaced[job], row.steps[-later:], corpus, seed, label)
        return written

    def _chained(self, job: Job | None, steps: list[Step], corpus: Corpus, seed: int, label: str) -> Job:
        for step in steps:
            job = self._job(step, label, corpus, seed, job)
        assert job is not None
        return job

    def _job(self, step: Step, label: str, corpus: Corpus, seed: int, needs: Job | None) -> Job:
        seeded = {} if step.kind == "score" else {"seed": seed}
        effective = {**step.effective, **seeded}
        if "base" in effective:
            effective["base"] = None if needs else self._identity(effective["base"])
        if "method" in effective:  # other rows may share the model, so say what it is
            label = f"{effective['method']}, for {label}"
        digest = derive_seed(step.kind, corpus.fingerprint, sorted(effective.items()), needs and needs.key)
        return Job(f"{step.kind}-{digest:016x}", step.kind, label, corpus, {**step.settings, **seeded}, needs)

    def _given(self, model: str, corpus: Corpus, **settings: str) -> Job:
        key = f"given-{derive_seed(self._identity(model), corpus.fingerprint):016x}"
        return Job(key, "given", model, corpus, {"model": model, **settings}, None)

    def _identity(self, model: str) -> str:
        """A folder is known by its content, and a hub's model by its name."""
        if model not in self._digests and Path(model).is_dir():
            digest = hashlib.sha256()
            for path in sorted(filter(Path.is_file, Path(model).iterdir())):
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                digest.update(f"{path.name} {content}".encode(errors="replace"))
            self._digests[model] = digest.hexdigest()
        return self._digests.get(model, model)
