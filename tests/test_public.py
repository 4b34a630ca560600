"""The names that users' programs rely on. public.txt loses one only with an upgrade step in the changelog."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import bodeb
from bodeb.cli.main import COMMANDS, _app
from bodeb.engines.protocol import Generated, Token, Uncertainty
from bodeb.models.methods import METHODS
from bodeb.replying.likelihood import Likelihood
from bodeb.replying.prompting import PromptSettings
from bodeb.scoring.catalog import METRICS
from bodeb.scoring.comparison.comparison import Comparison
from bodeb.scoring.comparison.findings import Cell, System
from bodeb.scoring.evaluate import Scores
from bodeb.serving.bodies import ChatRequest
from bodeb.studies.running import Study

LINES = (Path(__file__).parent / "public.txt").read_text().splitlines()
PROMISED = {name: rest.split() for name, _, rest in (line.partition(": ") for line in LINES)}
RESULTS = (Scores, Comparison, System, Cell, Study, Generated, Token, Uncertainty, Likelihood)


def flags(command):
    app = _app()
    arguments = app[command].assemble_argument_collection(default_parameter=app.default_parameter)
    return [name for each in arguments for name in each.names if re.fullmatch(r"--\w[\w-]*", name)]


def parameters(function):
    """With the defaults, which a caller relies on too."""
    listed = inspect.signature(function).parameters.values()
    return [each.name + ("" if each.default is each.empty else f"={each.default!r}") for each in listed]


def offered():
    found = {"bodeb": bodeb.__all__, "metrics": METRICS, "chat request": ChatRequest.model_fields}
    found |= {"methods": METHODS, "prompt settings": PromptSettings.names()}
    found |= {f"bodeb {command}": flags(command) for command in COMMANDS}
    for owner, prefix in ((bodeb, "bodeb"), (bodeb.Model, "Model")):
        functions = inspect.getmembers(owner, inspect.isfunction)
        found |= {f"{prefix}.{name}": parameters(each) for name, each in functions if name[0] != "_"}
    for kind in RESULTS:
        found[kind.__name__] = [*dir(kind), *(field.name for field in dataclasses.fields(kind))]
    return found


@pytest.fixture(scope="module")
def surface():
    return offered()


@pytest.mark.parametrize("owner", PROMISED)
def test_no_promised_name_is_lost(owner, surface):
    assert [name for name in PROMISED[owner] if name not in surface[owner]] == []


def test_every_flag_and_function_is_promised(surface):
    """So that adding one is a decision."""
    for owner in surface.keys() - {kind.__name__ for kind in RESULTS}:
        assert set(surface[owner]) <= set(PROMISED[owner]), f"add the new names of {owner} to public.txt"
