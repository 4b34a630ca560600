"""The commands and Python examples of the README and the manual, run on tiny stand-ins.

A model or a corpus is looked for on disk before it is looked for by name. So each example runs as written, in a
folder that has tiny ones under the real ones' names. Whatever else it reads is made for it.
"""

import csv
import io
import json
import re
import shlex
import shutil
import socket
import sys
import types
from itertools import pairwise
from pathlib import Path

import pytest
import tiny
from cyclopts import CycloptsError, MissingArgumentError

import bodeb
from bodeb.cli.main import COMMANDS, _app, main
from bodeb.corpus.sources.downloads import KNOWN
from bodeb.jobs.calibration import calibrate
from bodeb.jobs.spread import sets
from bodeb.models import methods
from bodeb.scoring import paraphrase
from bodeb.scoring.metrics import coherence
from bodeb.scoring.options import ScoreOptions
from bodeb.training.progress import Progress

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
FILE = re.compile(r"[\w.-]+\.(?:csv|tsv|jsonl|txt)")
TAKE_A_MODEL = ("generate", "chat", "calibrate", "convert", "export", "load")
TAKE_REPLIES = ("evaluate", "compare")
# Servers, several processes, and what no stand-in makes small. These are parsed and not run.
ONLY_PARSED = re.compile(
    r"bodeb (serve|rate|demo)\b|-m bodeb|--scratch|--size paper|--scale (cpu|subset|whole|paper)|cuda"
    r"|https?://|\.gguf\b"
)
NEEDS_A_SERVER = re.compile(r"https?://|\.gguf\b")
# Backwards, so that the model that was trained on the sample has not seen them.
DIALOGUES = [turns[2::-1] for turns in tiny.dialogues()[:24]]


def blocks(language):
    return [
        (page, code)
        for page, text in PAGES.items()
        for kind, code in FENCED.findall(text)
        if kind == language
    ]


def commands(code):
    """Each line that calls bodeb, with the arguments that it gives."""
    for line in code.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\| |-m |^(?:\w+=\S+ )+)bodeb (.*?)(?: [|<>&].*)?$", line):
            yield line, shlex.split(found[1], comments=True)


def write_corpus(path):
    turns = [
        (number, ("Ann", "Bob")[at % 2], text)
        for number, each in enumerate(DIALOGUES)
        for at, text in enumerate(each)
    ]
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("conversation", "speaker", "text"), *turns])
    else:
        line = (lambda each: json.dumps({"turns": each})) if path.suffix == ".jsonl" else "\t".join
        path.write_text("".join(line(each) + "\n" for each in DIALOGUES))


def write_replies(path):
    rows = [{"context": first, "response": third, "reference": second} for first, second, third in DIALOGUES]
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(
                (json.dumps(row) if path.suffix == ".jsonl" else row["response"]) + "\n" for row in rows
            )


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """With the real one's window, which the judge counts on."""
    return tiny.save(tmp_path_factory.mktemp("gpt2"), "gpt2", max_position_embeddings=1024)


@pytest.fixture
def provide(tmp_path, monkeypatch, gpt2, base, scorer, trained):
    """Moves into the folder of stand-ins, and returns what adds those that one call reads."""

    def refuse(*arguments):
        pytest.fail(f"the example tried to connect to {arguments}; give it a stand-in")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello there.\n"))
    monkeypatch.setattr(Progress, "share_spent", lambda progress, _: progress.step / 3)
    monkeypatch.setattr("bodeb.scoring.significance.HALF_SAMPLES", 10)
    some = {kind: texts[:4] for kind, texts in sets.bundled().items()}
    monkeypatch.setattr(sets, "bundled", lambda: some)
    few = {"resamples": 10}
    monkeypatch.setattr(
        "bodeb.scoring.comparison.cells._with_resamples", lambda given, _: given.model_copy(update=few)
    )
    search = calibrate.calibrate_model

    def briefly(folder, corpus, settings, loading):
        brief = settings.model_copy(update={"limit": 2, "trials": 2, "max_new_tokens": 4})
        return search(folder, corpus, brief, loading)

    monkeypatch.setattr(calibrate, "calibrate_model", briefly)
    monkeypatch.chdir(tmp_path)
    for name, folder in {
        "distilbert/distilgpt2": gpt2,
        "openai-community/gpt2": gpt2,
        "HuggingFaceTB/SmolLM2-135M-Instruct": base("llama"),
        "HuggingFaceTB/SmolLM2-360M-Instruct": base("llama"),
        "HuggingFaceTB/SmolLM2-1.7B-Instruct": base("llama"),
        coherence.YES_NO_MODEL: scorer(),
        coherence.ENCODER: scorer(*tiny.NLI_LABELS),
        paraphrase.ENCODER: scorer(*tiny.NLI_LABELS),
        ScoreOptions().ue_model: scorer(*tiny.NLI_LABELS),
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(folder)
    for name in KNOWN:
        Path(name).mkdir()
        write_corpus(Path(name, "dialogues.tsv"))

    def add(command, inputs):
        if command in TAKE_A_MODEL and inputs and not Path(inputs[0]).exists():
            shutil.copytree(trained("gpt2"), inputs[0])
        for name in filter(FILE.fullmatch, inputs):
            if not Path(name).exists():
                (write_replies if command in TAKE_REPLIES else write_corpus)(Path(name))

    return add


def write_recipes(page, provide):
    """A TOML block that opens with `# NAME.toml` is that file, and those after it add to it."""
    recipe = None
    for code in (code for name, code in blocks("toml") if name == page):
        if named := re.match(r"# (\S+\.toml)", code):
            recipe = Path(named[1])
        if recipe:
            with recipe.open("a") as file:
                file.write(code)
            provide("study", FILE.findall(code))


def parse(arguments):
    _app().parse_args(arguments, exit_on_error=False, print_error=False)


@pytest.mark.parametrize(
    ("page", "code"), [block for block in blocks("sh") if any(commands(block[1]))], ids=lambda text: text[:40]
)
def test_shell_examples(page, code, provide):
    write_recipes(page, provide)
    for line, arguments in commands(code):
        parse(arguments)
        if not ONLY_PARSED.search(line):
            written = {after for flag, after in pairwise(arguments) if flag in ("--out", "--per-reply")}
            provide(arguments[0], [each for each in arguments[1:] if each not in written])
            main(arguments)


@pytest.mark.parametrize("page", sorted({page for page, _ in blocks("python")}))
def test_python_examples(page, provide):
    names = {}
    for code in (code for name, code in blocks("python") if name == page):
        compiled = compile(code, page, "exec")
        if NEEDS_A_SERVER.search(code) or not re.search(r"\b(bodeb|model)\.", code):
            continue
        made = set(re.findall(r'bodeb\.(?:train|convert|generate|export)\(.*"([^"]+)"(?:, \w+=|\))', code))
        for call, arguments in re.findall(r"bodeb\.(\w+)\((.*)", code):
            literals = re.findall(r'"([^"]+)"', arguments)
            if arguments.startswith('"') or call not in TAKE_A_MODEL:
                provide(call, [each for each in literals if each not in made])
        exec(compiled, names)


def test_the_notebook_ends_with_a_latex_table_of_three_systems(provide, capsys):
    cells = json.loads((ROOT / "examples" / "own_decoder.ipynb").read_text())["cells"]
    names = {}
    for code in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
        exec(code, names)
        if "../" in code:
            lines = (ROOT / "examples" / names["QUESTIONS"]).read_text().splitlines(keepends=True)
            names["QUESTIONS"] = "questions.jsonl"
            Path("questions.jsonl").write_text("".join(lines[:4]))
    table = capsys.readouterr().out
    assert table.rstrip().endswith("\\label{tab:decoders}\n\\end{table*}")
    assert r"new\_words $\uparrow$" in table
    assert re.findall(r"^\{(.*?)\} &", table, re.M) == ["Temperature 0.7", "bodeb", r"Mine, $\tau$ $\leq$ 2"]


def test_the_example_of_a_new_method_learns_and_replies(tmp_path, monkeypatch):
    (code,) = (code for page, code in blocks("python") if page == "architecture.md")
    module = types.ModuleType("bodeb.baselines.bigram")
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    line = re.search(r'`("bigram": .*?)`', PAGES["architecture.md"])[1]
    monkeypatch.setitem(methods.METHODS, "bigram", eval(f"{{{line}}}", vars(methods))["bigram"])
    chats = [["tea?", "yes please"], ["rain?", "not today"]]
    folder = bodeb.train({"train": chats, "validation": chats}, tmp_path, method="bigram", max_steps=150)
    assert bodeb.load(folder).replies(["tea?", "rain?"]) == ["yes please", "not today"]


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_running_text_have_real_flags(page):
    for text in re.findall(r"`bodeb ([^`]+)`", FENCED.sub("", PAGES[page])):
        command, *arguments = shlex.split(text)
        assert command in COMMANDS or command.startswith("--"), text
        for flag in (each for each in arguments if each.startswith("--") and not each.startswith("--help")):
            try:
                parse([command, flag])
            except CycloptsError as error:
                assert isinstance(error, MissingArgumentError), f"`bodeb {text}`: {error}"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", FENCED.sub("", PAGES[page])):
        assert (folder / (target or page)).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", (folder / (target or page)).read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target
            )


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("results/*/results.json")), ids=lambda path: path.parent.name
)
def test_the_results_page_gives_every_claim_its_measured_verdict(path):
    row = rf"^\| \[(.*)\]\(\.\./results/{path.parent.name}/results\.md\) \| ([^:,|]*[^:,| ])"
    shown = {(says, verdict.lower()) for says, verdict in re.findall(row, PAGES["results.md"], re.M)}
    # One model stands in for both GPT-2 and DialoGPT, so the page has one row for each such pair of claims.
    measured = {
        (re.sub(r" \(.*\)$", "", claim["says"]), claim["verdict"])
        for claim in json.loads(path.read_text())["claims"]
        if not claim["says"].endswith("(DialoGPT)")
    }
    assert shown == measured
