import csv
import http.client
import json
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from servers import Server
from statsmodels.stats import inter_rater

from bodeb.cli.main import main
from bodeb.rating.agreement import fleiss_kappa
from bodeb.rating.blinding import alike
from bodeb.rating.plan import CRITERIA, VERDICTS, make_plan
from bodeb.rating.settings import SampleSettings
from bodeb.rating.store import RatingStore
from bodeb.scoring.replies import read_replies
from bodeb.scoring.reply import Reply


def plan_of(files, **settings):
    return make_plan({file.stem: read_replies(file) for file in files}, SampleSettings(**settings))


@pytest.mark.parametrize("raters", [2, 5, 11])
def test_kappa_is_statsmodels(raters):
    chance = np.random.default_rng(raters)
    counts = np.array([chance.multinomial(raters, chance.dirichlet([0.6, 0.3, 0.2])) for _ in range(50)])
    assert fleiss_kappa(counts) == pytest.approx(inter_rater.fleiss_kappa(counts), abs=1e-12)


def test_kappa_with_unequal_or_too_few_ratings():
    # P = (1 + 1/3) / 2, and the shares are 2/3 and 1/3, so Pe = 5/9.
    assert fleiss_kappa(np.array([[2, 0, 0], [1, 2, 0], [0, 0, 1], [0, 0, 0]])) == pytest.approx(0.25)
    assert fleiss_kappa(np.array([[1, 0, 0], [0, 1, 0]])) is None
    assert fleiss_kappa(np.array([[3, 0, 0], [2, 0, 0]])) is None


def test_the_sample_is_seeded_and_sides_are_balanced(systems):
    files = systems("ours", "plain", "third")
    plan = plan_of(files, limit=6)
    assert [(pair.reply[2:], pair.opponent[0]) for pair in plan.pairs] == [
        (pair.opponent_reply[2:], pair.opponent_reply[0]) for pair in plan.pairs
    ]
    assert plan_of(files, limit=6, seed=1).pairs != plan.pairs
    for file in files[:2]:
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    assert plan_of(files, limit=6) == plan

    assert plan.showings("ana") == plan.showings("ana") != plan.showings("bo")
    for rater in ("ana", "bo", "cy"):
        assert sorted(pair for pair, _ in plan.showings(rater)) == list(range(12))
        first = sorted(plan.pairs[pair].opponent for pair, swapped in plan.showings(rater) if swapped)
        assert first == ["plain"] * 3 + ["third"] * 3


HABITS = {
    "split at every mark": lambda text: " ".join(re.findall(r"\w+|\S", text)),
    "Treebank": lambda text: re.sub(r"(n't|'s|'ll|[,.?!](?!\w))", r" \1", text),
    "lower case": str.lower,
    "capitals": str.upper,
    "typographic": lambda text: re.sub('"(.*?)"', r"“\1”", text).replace("'", "’").replace("...", "…"),
    "wide spaces": lambda text: f" {text}\n".replace(" ", " \xa0"),
    "glued sentences": lambda text: re.sub(r"(?<=[a-z][.?]) (?=[A-Z])", "", text),
    "no last stop": lambda text: re.sub(r"(?<=\w)[.。]$", "", text),
    "end mark": lambda text: f"{text} </s>",
    "spaced ideographs": lambda text: re.sub("([一-鿿])", r"\1 ", text).replace("，", ","),
}
PROSE = [
    "I don't know. It's a well-known place, isn't it?",
    'She said "wait..." and paid $1,250.75 (or 3.5%) at 9:30 a.m. in Paris.',
    "Mail ana@example.com, or see https://example.com/a-b. We'll answer.",
    "The dogs' bowls are rock'n'roll — l'été, naïve.",
    "Two things:\n\n1. Tea\n2. Milk.",
    "你好，我不知道。",
]


@pytest.mark.parametrize("habit", HABITS)
def test_no_habit_of_typography_tells_two_replies_apart(habit):
    for text in PROSE:
        ours, theirs = alike(HABITS[habit](text), text)
        assert ours == theirs
        assert re.findall(r"[^\W_]", ours.lower()) == re.findall(r"[^\W_]", text.lower())


def test_replies_with_no_such_habit_are_shown_as_written():
    replies = ["See https://example.com/a-b.", "Try:\n```\nif x:\n    run('a-b')\n```"]
    assert alike(*replies) == replies


@pytest.mark.parametrize(
    ("prompts", "shown"), [("aaa", "a"), ("aab", None), ("abb", None), (("a", None, "a"), None)]
)
def test_a_system_prompt_is_shown_only_if_all_had_it(prompts, shown):
    systems = {str(at): [Reply(("Hi.",), "Hello.", system=prompt)] for at, prompt in enumerate(prompts)}
    assert [pair.shared_persona for pair in make_plan(systems, SampleSettings()).pairs] == [shown] * 2


@pytest.mark.parametrize("prompts", [("Be bold.", "Be dull."), ("Be bold.", "Be bold.")])
def test_ratings_of_format_1_resume_and_stay_blind(tmp_path, prompts):
    stored = Path(__file__).parents[1] / "stored" / "format-1"
    path = Path(shutil.copy(stored / "ratings.sqlite", tmp_path))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("""UPDATE plan SET json = replace(json, '"persona":null', '"persona":"Be bold."')""")
        assert "Be bold." in database.execute("SELECT json FROM plan").fetchone()[0]
    assert "Be bold." not in RatingStore(path).plan.model_dump_json()

    systems = {
        name: [replace(reply, system=prompt) for reply in read_replies(stored / f"{name}.jsonl")]
        for name, prompt in zip(("varied", "greedy"), prompts, strict=True)
    }
    store = RatingStore(path, make_plan(systems, SampleSettings(limit=2)))
    assert store.plan.pairs[0].shared_persona == (prompts[0] if len(set(prompts)) == 1 else None)
    store.record("third", store.plan.showings("third")[0], dict.fromkeys(CRITERIA, "tie"))
    assert len(store.answers()) == 15


def test_the_summary_and_its_files(systems, tmp_path, capsys):
    store = RatingStore(tmp_path / "r.sqlite", plan_of(systems("ours", "plain", "third")))
    chance = random.Random(0)
    for rater in ("ana", "bo", "=1+1"):
        for showing in store.plan.showings(rater):
            store.record(
                rater, showing, {**{each: chance.choice(VERDICTS) for each in CRITERIA}, "fluency": "win"}
            )
    table, answers = tmp_path / "table.csv", tmp_path / "answers.csv"
    main(["rate", "--db", str(store.path), "--json", "--out", str(table), "--answers", str(answers)])
    summary = json.loads(capsys.readouterr().out)
    rows, lines = (
        list(csv.DictReader(file.read_text("utf-8-sig").splitlines(True))) for file in (answers, table)
    )
    assert summary["raters"] == {"ana": 24, "bo": 24, "=1+1": 24}
    assert {row["rater"] for row in rows} == {"ana", "bo", "'=1+1"}
    assert len(summary["results"]) == 6
    for result, line in zip(summary["results"], lines, strict=True):
        own = [
            row
            for row in rows
            if (row["opponent"], row["criterion"]) == (line["opponent"], line["criterion"])
        ]
        verdicts = np.array([row["verdict"] for row in own]).reshape(3, 12).T
        for verdict in VERDICTS:
            share = pytest.approx(100 * np.mean(verdicts == verdict))
            assert result[f"{verdict}_percent"] == float(line[f"{verdict}_percent"]) == share
        if result["criterion"] == "fluency":
            assert (result["kappa"], line["kappa"], result["p_value"]) == (None, "", pytest.approx(2 / 2**12))
            assert result["p_holm"] == pytest.approx(6 * 2 / 2**12)
        else:
            assert result["kappa"] == pytest.approx(
                inter_rater.fleiss_kappa(inter_rater.aggregate_raters(verdicts)[0])
            )


def test_mistakes_are_explained_and_harm_nothing(systems, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RatingStore(tmp_path / "ratings.sqlite", plan_of(systems("a", "b")))
    (tmp_path / "bare.txt").write_text("Yes.\nNo.\n")
    sqlite3.connect("other.db").execute("CREATE TABLE accounts (id)").connection.close()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for command, message in {
        "a.jsonl": "two or more files",
        "a.jsonl bare.txt": "bare has no contexts",
        "b.jsonl a.jsonl": "holds ratings of other replies",
        "a.jsonl b.jsonl --limit 3": "another sample",
        "a.jsonl b.jsonl --db a.jsonl": "not a database",
        "a.jsonl b.jsonl --db other.db": "not a file of bodeb's ratings",
        "--db missing.sqlite --summary": "no ratings here",
        "--limit 3": "Leave out their flags",
        "--out ratings.sqlite": "one of the files being read",
    }.items():
        with pytest.raises(SystemExit):
            main(["rate", *command.split(), "--port", "0"])
        assert message in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_rating_needs_no_torch():
    code = "import sys, bodeb.cli.rate, bodeb.rating.app, bodeb.cli.serve; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_killed_server_loses_no_acknowledged_answer(systems, tmp_path):
    """Four raters at once always prefer the first system. The kill comes while their answers are in flight."""
    command = ["rate", *systems("ours", "plain", "third"), "--db", tmp_path / "r.sqlite"]
    acknowledged = []

    def rate(server, rater, kill_at=None):
        try:
            task = server.call("/api/task", {"rater": rater})[1]
            while task["position"] is not None:
                assert not any(name in json.dumps(task) for name in ("ours", "plain", "third"))
                side = "first" if task["replies"][0].startswith("o") else "second"
                answer = {"rater": rater, "plan": task["plan"], "position": task["position"]}
                status, task = server.call("/api/answer", answer | {"choices": dict.fromkeys(CRITERIA, side)})
                assert status == 200
                acknowledged.append((rater, answer["position"]))
                if kill_at and len(acknowledged) >= kill_at:
                    server.process.send_signal(signal.SIGKILL)
        except (OSError, http.client.HTTPException):
            assert kill_at

    raters = ["ana", "bo", "cy", "di"]
    with Server(*command) as server, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rater: rate(server, rater, kill_at=40), raters))
    assert 40 <= len(acknowledged) < 96

    with Server(*command) as server:
        for rater, position in acknowledged:
            assert (
                len(
                    server.call("/api/task", {"rater": f" {rater.upper()}", "position": position})[1][
                        "choices"
                    ]
                )
                == 3
            )
        task = server.call("/api/task", {"rater": "ed"})[1]
        answer = {
            "rater": "ed",
            "plan": task["plan"],
            "position": 0,
            "choices": dict.fromkeys(CRITERIA, "tie"),
        }
        wrongs = [{"plan": "old"}, {"position": 24}, {"choices": {"fluency": "tie"}}, {"rater": " "}]
        assert [server.call("/api/answer", answer | wrong)[0] for wrong in wrongs] == [409, 400, 400, 400]
        for rater in raters:
            rate(server, rater)
        server.process.send_signal(signal.SIGINT)
        table = server.process.stdout.read()
        assert server.process.wait(30) == 0
    assert len(acknowledged) == len(set(acknowledged))
    assert table.count("100%") == 6
    assert "ana 24, bo 24, cy 24, di 24." in table
