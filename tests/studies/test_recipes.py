"""The bundled recipes, and mistakes in a user's."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

from bodeb import BodebError
from bodeb.cli.main import main
from bodeb.corpus.splits import SPLITS
from bodeb.models.methods import METHODS, SPREAD
from bodeb.studies import study
from bodeb.studies.plan import make_plans
from bodeb.studies.recipe_files import bundled
from bodeb.studies.workspace import Workspace

CORPORA = ("dailydialog", "empatheticdialogues", "movies", "ubuntu")


@pytest.fixture(scope="module", autouse=True)
def no_network():
    def refuse(*arguments):
        pytest.fail(f"a connection was attempted: {arguments}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", refuse)
        yield


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("smoke")


@pytest.mark.parametrize("recipe", bundled())
def test_every_recipe_passes_at_smoke_scale(recipe, out, capsys, monkeypatch):
    monkeypatch.setattr("bodeb.scoring.significance.HALF_SAMPLES", 10)
    if recipe not in ("bodeb-alpha", "gpt2-top-k", "gpt2-entropy"):  # these have every kind of plot
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write("<svg/>"))
    main(["study", recipe, "--scale", "smoke", "--out", str(out)])
    folder = out / "results" / f"{recipe}-smoke"
    assert str(folder / "results.md") in capsys.readouterr().out
    results = json.loads((folder / "results.json").read_text())
    assert results["failures"] == []
    assert results["tables"] or results["entropy"]
    assert all((out / name).stat().st_size for name in results["files"])
    assert {claim["verdict"] for claim in results["claims"]} <= {"not testable"}
    remarks = [finding["remark"] or "" for claim in results["claims"] for finding in claim["findings"]]
    assert not any(remark.startswith("Not run") for remark in remarks)

    turns = [turn for split in SPLITS for each in tiny.dialogues(split) for turn in each if len(turn) > 20]
    published = "".join(path.read_text() for path in folder.iterdir())
    assert not any(text in published for text in [*turns, str(out), str(tiny.SAMPLE)])
    for name in results["files"]:
        if name.startswith("reports/"):
            assert any(map((out / name).read_text().__contains__, turns))


def test_a_published_figure_stands_beside_ours_with_its_label(out):
    study("bodeb-layers", out, scale="smoke")
    row = re.search(r"^\| no-head \| .*", (out / "results/bodeb-layers-smoke/results.md").read_text(), re.M)
    assert "(paper 0.223)" in row[0]
    page = (out / "reports/bodeb-layers-smoke/dailydialog.html").read_text()
    assert "paper 0.223" in page
    assert "It was not measured here" in page
    assert "Noise was added after training, not trained with, in: bodeb-m, no-attn" in page


def plans(scale, sample):
    return make_plans(
        list(bundled().values()), scale, dict.fromkeys(CORPORA, sample), {}, Workspace(Path("unused"))
    )


def test_the_paper_scale_runs_every_method_and_every_published_row(sample):
    found = plans("paper", sample)
    assert {job.origin.flags["method"] for plan in found for job in plan.last_jobs()} == METHODS.keys() - {
        SPREAD
    }
    for plan in found:
        for corpus, rows in plan.recipe.published.items():
            assert rows.keys() <= plan.cells[corpus].keys()


@pytest.mark.parametrize("scale", ["smoke", "cpu", "paper"])
def test_every_bundled_system_decodes_as_its_paper_does(sample, scale):
    """Without `paper`, a temperature or a top-k would only adjust the varied decoder."""
    replying = [job.latest("generate").flags for plan in plans(scale, sample) for job in plan.last_jobs()]
    assert all(flags["paper"] and "variety" not in flags for flags in replying)
    assert any("temperature" in flags for flags in replying)


def test_at_cpu_scale_the_systems_that_a_claim_compares_get_one_schedule(sample):
    """But for claims across architectures, where each has a schedule that suits it."""
    flags = ("max_steps", "batch_tokens", "batch_replies", "epochs")
    budgets = [
        {
            tuple(map(cells[row][0].origin.flags.get, flags))
            for row in (check.system, *check.than)
            if row in cells
        }
        for plan in plans("cpu", sample)
        for cells in plan.cells.values()
        for name, claim in plan.recipe.claims.items()
        if name not in ("pretrained", "beats-recurrent", "open-domain")
        for check in claim.checks
    ]
    assert {len(each) for each in budgets if each} == {1}


def test_a_dry_run_lists_the_work_without_torch_and_writes_nothing(tmp_path):
    arguments = [
        "study",
        "bodeb-temperature",
        "--scale",
        "smoke",
        "--out",
        str(tmp_path / "out"),
        "--dry-run",
    ]
    code = f"import sys; sys.modules['torch'] = None; from bodeb.cli.main import main; main({arguments})"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "15 of 15 jobs to do: about" in printed  # one base, training and conversion; six rows of two jobs
    assert not (tmp_path / "out").exists()


SYSTEM = '[systems.a]\ntrain.method = "finetune"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metric = []", "no key 'metric'. Did you mean metrics?"),
        ('metrics = ["dits2"]\n' + SYSTEM, "Did you mean dist2?"),
        (
            SYSTEM + "train.max-steps = 2",
            "systems.a.train: there is no key 'max-steps'. Did you mean max_steps?",
        ),
        (SYSTEM + "generat.mean = true", "systems.a: there is no key 'generat'. Did you mean generate?"),
        (SYSTEM + "temperature = 1", "write generate.temperature"),
        (SYSTEM + "train.alpha = 1", "write bayes.alpha"),
        (SYSTEM + "bayes.alpha = 1", "systems.a: finetune does not use --alpha"),
        (SYSTEM + "train.seed = 1", "seeds = [...]"),
        (SYSTEM + "sweep.generate.temperature = [1, -1]", "systems.a.generate: temperature"),
        (SYSTEM + "sweep.generate.top_k = []", "top_k has no values"),
        (SYSTEM + 'like = "a"', "`like` itself"),
        (SYSTEM + '[claims.x]\nsays = "so"', "claims.x: give it `checks`"),
        (SYSTEM + "[published.chats]\nb.dist2 = 1", "published.chats: there is no system 'b'"),
        ('[systems.a]\ntrain.method = "fine-tune"', "Did you mean finetune?"),
        ('extends = "recipe.toml"', "extends itself"),
        ('extends = "bodeb-layer"', "Did you mean bodeb-layers?"),
        ("[scales.quick]", "choose a scale with --scale: quick"),
        ("seeds = [", "not valid TOML"),
        ("", "there is no system"),
        (SYSTEM, None),
    ],
)
def test_a_mistake_is_named_before_any_corpus_is_read(text, message, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(f'corpora.chats = "absent.csv"\n{text}\n')
    with pytest.raises(BodebError) as error:
        study(recipe, tmp_path / "out")
    if message is None:
        assert "absent.csv: no such file" in str(error.value)
    else:
        assert message in str(error.value)
        assert str(recipe) in str(error.value)
    assert not (tmp_path / "out").exists()
