"""A recipe's systems as the rows of its table: inheritance resolved, sweeps spelt out, settings checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from bodeb.scoring.catalog import METRICS
from bodeb.studies.recipe import Recipe, SystemEntry, Toml, checked, grouped, merged, require_known
from bodeb.studies.step_settings import ORDER, STEP_SETTINGS, effective_settings
from bodeb.support.errors import BodebError


@dataclass(frozen=True)
class Step:
    kind: str
    settings: Toml
    """As written, to be passed on."""
    effective: Toml
    """Only those that change the result, each spelt one way."""


@dataclass(frozen=True)
class RecipeRow:
    name: str
    system: str
    swept: Toml
    note: str | None
    corpora: list[str] | None
    model: str | None
    """A model that needs no training."""
    steps: list[Step]


def all_rows(recipe: Recipe) -> list[RecipeRow]:
    require_known(recipe.only_corpora or [], recipe.corpora, "corpus", "only_corpora")
    defaults = {"train": recipe.train, "generate": recipe.generate}
    for kind, values in defaults.items():
        _check_keys(values, kind, kind)
    tables = {name: merged(defaults, _inherited(recipe, name)) for name in recipe.systems}
    # A name with a leading underscore is only there for others to be `like`, and need not be whole.
    rows = [row for name, table in tables.items() if not name.startswith("_") for row in _rows(name, table)]
    for row in rows:
        require_known(row.corpora or [], recipe.corpora, "corpus", f"systems.{row.system}.corpora")
    _check_references(recipe, rows)
    return rows


def rows_named(rows: Iterable[RecipeRow], name: str) -> list[RecipeRow]:
    """One row, or the rows of a sweep."""
    return [row for row in rows if name in (row.name, row.system)]


def names_of(rows: Iterable[RecipeRow]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in (row.system, row.name)))


def chosen_rows(recipe: Recipe, rows: list[RecipeRow]) -> list[RecipeRow]:
    if recipe.only_systems is None:
        return rows
    require_known(recipe.only_systems, names_of(rows), "system", "only_systems")
    return list({row.name: row for name in recipe.only_systems for row in rows_named(rows, name)}.values())


def _inherited(recipe: Recipe, name: str, heirs: tuple[str, ...] = ()) -> Toml:
    place = f"systems.{name}"
    if name in heirs:
        raise BodebError(f"{place}: it is `like` itself. Remove one `like`.")
    own = recipe.systems[name]
    for key in own.keys() - SystemEntry.model_fields.keys():
        _refuse_misplaced(key, place)
    entry = checked(SystemEntry, own, place)
    for step in STEP_SETTINGS.keys() & own.keys():
        _check_keys(own[step], step, f"{place}.{step}")
    if (parent := entry.like) is None:
        return own
    require_known([parent], recipe.systems, "system", f"{place}.like")
    return merged(_inherited(recipe, parent, (*heirs, name)), own)


def _rows(system: str, table: Toml) -> list[RecipeRow]:
    place = f"systems.{system}"
    sweep = SystemEntry(**table).sweep
    require_known(sweep, STEP_SETTINGS, "step", f"{place}.sweep")
    axes = [(step, key, values) for step, keys in sweep.items() for key, values in keys.items()]
    if empty := [key for _, key, values in axes if not values]:
        raise BodebError(f"{place}.sweep: {empty[0]} has no values. List some, or remove it.")
    rows = {}
    for point in product(*(values for *_, values in axes)):
        changed, swept = table, {}
        for (step, key, _), value in zip(axes, point, strict=True):
            changed, swept[key] = merged(changed, {step: {key: value}}), value
        suffix = " ".join(f"{key}={_spelt(value)}" for key, value in swept.items())
        name = suffix if list(swept) == [system] else f"{system} {suffix}".strip()
        entry = SystemEntry(**changed)
        rows[name] = RecipeRow(
            name, system, swept, entry.note, entry.corpora, entry.model, _steps(entry, place)
        )
    return list(rows.values())


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_spelt, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _steps(entry: SystemEntry, place: str) -> list[Step]:
    tables = {kind: values for kind in STEP_SETTINGS if (values := getattr(entry, kind)) is not None}
    for kind, values in tables.items():
        _check_keys(values, kind, f"{place}.{kind}")
        grouped(values, f"{place}.{kind}", *STEP_SETTINGS[kind])
    if entry.model:
        tables = {kind: values for kind, values in tables.items() if kind not in ("blank", "train")}
    bayes = tables.pop("bayes")
    if maker := next((kind for kind in ("convert", "train") if kind in tables), None):
        tables[maker] = {**tables[maker], **bayes}
    elif bayes:
        raise BodebError(f"{place}: `bayes` has no effect on a finished model. Add convert = {{}} as well.")
    try:
        return [
            Step(kind, tables[kind], effective_settings(kind, tables[kind]))
            for kind in ORDER
            if kind in tables
        ]
    except BodebError as error:
        raise BodebError(f"{place}: {error}") from None


def _check_keys(values: Toml, step: str, place: str) -> None:
    if "seed" in values:
        raise BodebError(f"{place}: seeds belong to the whole recipe. Write seeds = [...] at its top.")
    own = {key for kind in STEP_SETTINGS[step] for key in kind.model_fields}
    for key in values.keys() - own:
        _refuse_misplaced(key, place)
    require_known(values, sorted(own), "key", place)


def _refuse_misplaced(key: str, place: str) -> None:
    for step, kinds in STEP_SETTINGS.items():
        if any(key in kind.model_fields for kind in kinds):
            raise BodebError(f"{place}: {key} is a setting of `{step}`. In a system, write {step}.{key}.")


def _check_references(recipe: Recipe, rows: list[RecipeRow]) -> None:
    def require_systems(names: Iterable[str], place: str) -> None:
        # A scale may sweep other values than those that the paper reports, or that a claim names.
        stems = tuple(row.name.partition("=")[0] + "=" for row in rows if row.swept)
        require_known((name for name in names if not name.startswith(stems)), names_of(rows), "system", place)

    require_known(recipe.published, recipe.corpora, "corpus", "published")
    for corpus, systems in recipe.published.items():
        require_systems(systems, f"published.{corpus}")
        for system, figures in systems.items():
            require_known(figures, [*METRICS, "top_k"], "metric", f"published.{corpus}.{system}")
    for name, claim in recipe.claims.items():
        place = f"claims.{name}"
        for check in claim.checks:
            require_systems([check.system, *check.than], place)
            require_known(
                [*check.metrics, *check.also, *filter(None, [check.at_equal])], METRICS, "metric", place
            )
            require_known(check.across or [], recipe.corpora, "corpus", place)
            if any(row.swept and row.name != row.system == check.system for row in rows):
                raise BodebError(f"{place}: {check.system} is a sweep. As `system`, name one of its rows.")
