"""What a recipe may say. Every table is checked here, and a key that does not belong is an error."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from bodeb.corpus import CorpusOptions
from bodeb.support.errors import BodebError, did_you_mean
from bodeb.support.settings import Settings

Toml = dict[str, Any]
"""A table as the recipe has it, before it is checked or where it holds the flags of a command."""
S = TypeVar("S", bound=Settings)


class CorpusEntry(CorpusOptions):
    source: str | None = None
    """What `bodeb train` takes as a corpus. Without it, the command line has to give one."""
    train_dialogues: int | None = Field(None, gt=0)
    """Train on a fixed random sample of this many dialogues, the same for every system and seed."""
    also_without_leaks: bool = False
    """Report the same replies a second time, less those whose pair is in the training split."""

    @property
    def reading(self) -> CorpusOptions:
        given = self.model_dump(include=set(CorpusOptions.model_fields), exclude_unset=True)
        return CorpusOptions(**({"exclude_leaks": False} if self.also_without_leaks else {}) | given)


class Blank(Settings):
    """A GPT-2 with random weights and a vocabulary learned from the corpus, which needs no download."""

    size: str = Field(pattern=r"^[1-9]\d*x[1-9]\d*(x[1-9]\d*)?$")
    vocabulary: int = Field(4000, ge=300)


class SystemEntry(Settings):
    """The steps from a corpus to replies. Each step's table holds the flags of the command of that name."""

    like: str | None = None
    note: str | None = None
    corpora: list[str] | None = None
    model: str | None = None
    blank: Toml | None = None
    train: Toml = Field({})
    convert: Toml | None = None
    bayes: Toml = Field({})
    calibrate: Toml | None = None
    generate: Toml = Field({})
    sweep: dict[str, dict[str, list[Any]]] = Field({})


class Check(Settings):
    """`system` is above, below, near or at least each of `than`, on each of `metrics`."""

    metrics: list[str] = Field(min_length=1)
    system: str
    relation: Literal["above", "below", "near", "at-least"]
    than: list[str] = Field(min_length=1)
    also: list[str] = Field([])
    """Metrics whose figures are shown beside the others, and decide nothing."""
    within: float = Field(0.1, gt=0)
    """For `near` and `at-least`: the share of the other system's score that counts as no difference."""
    at_equal: str | None = None
    """Read `than` as one curve, at the point where this metric equals `system`'s."""
    across: tuple[str, str] | None = None
    """Test the difference in the first corpus less the difference in the second."""


class Claim(Settings):
    says: str
    checks: list[Check] = Field([])
    flatter_entropy: bool = False
    """The claim that random chunks have flatter positional entropy than utterances."""
    untestable: str | None = None

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if not (self.checks or self.flatter_entropy or self.untestable):
            raise ValueError("give it `checks`, or say why it is `untestable`")
        if len({check.across for check in self.checks}) > 1:
            raise ValueError("its checks must all have the same `across`; make them separate claims")
        return self


class Recipe(Settings):
    """With what it extends and its scale already merged in."""

    title: str | None = None
    paper: str | None = None
    note: str | None = None
    corpora: dict[str, CorpusEntry] = Field(min_length=1)
    systems: dict[str, Toml] = Field({})
    only_corpora: list[str] | None = Field(None, min_length=1)
    only_systems: list[str] | None = None
    seeds: list[int] = Field([0], min_length=1)
    metrics: list[str] = Field(["default"], min_length=1)
    train: Toml = Field({})
    generate: Toml = Field({})
    compare: Toml = Field({})
    samples: int = Field(0, ge=0)
    entropy: bool = False
    published: dict[str, dict[str, dict[str, float]]] = Field({})
    claims: dict[str, Claim] = Field({})
    plateau: float = Field(0.05, ge=0, lt=1)
    needs_plateau: bool = True
    untestable: str | None = None


def parse_recipe(document: Toml) -> Recipe:
    parsed = dict(document)
    for key in ("corpora", "systems", "claims"):
        parsed[key] = _table(document.get(key, {}), key)
    if not parsed["corpora"]:
        raise BodebError('there is no corpus. Add one, such as [corpora] chats = "chats.csv".')
    parsed["corpora"] = {
        name: checked(CorpusEntry, entry, f"corpora.{name}") for name, entry in parsed["corpora"].items()
    }
    parsed["claims"] = {name: _claim(entry, f"claims.{name}") for name, entry in parsed["claims"].items()}
    return checked(Recipe, parsed, "")


def _claim(entry: Any, place: str) -> Claim:
    checks = _table(entry, place).get("checks", [])
    if isinstance(checks, list):
        checks = [checked(Check, check, f"{place}.checks") for check in checks]
    return checked(Claim, {**entry, "checks": checks}, place)


def _table(value: Any, place: str) -> Toml:
    if not isinstance(value, dict):
        raise BodebError(f"{place}: this must be a table of keys and values (got {value!r}).")
    return value


def checked(kind: type[S], values: Any, place: str) -> S:
    return grouped(values, place, kind)[0]


def grouped(values: Any, place: str, *kinds: type[Settings]) -> list[Any]:
    """One table, shared out among the groups of settings that its keys belong to."""
    require_known(_table(values, place), [key for kind in kinds for key in kind.model_fields], "key", place)
    try:
        return [kind.taken_from(values) for kind in kinds]
    except BodebError as error:
        raise BodebError(f"{place}: {error}" if place else str(error)) from None


def require_known(names: Iterable[str], known: Iterable[str], what: str, place: str = "") -> None:
    known = list(known)
    for name in names:
        if name not in known:
            fix = did_you_mean(name, known) or f" Choose among: {', '.join(known) or 'none'}."
            raise BodebError(f"{place}{': ' if place else ''}there is no {what} {name!r}.{fix}")


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Toml:
    """Tables merge key by key. Anything else, a list included, is replaced."""
    both = dict(under)
    for key, value in over.items():
        are_tables = isinstance(value, dict) and isinstance(both.get(key), dict)
        both[key] = merged(both[key], value) if are_tables else value
    return both
