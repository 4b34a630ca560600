import csv
import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bodeb.cli.main import main
from bodeb.scoring import catalog
from bodeb.scoring.comparison.alignment import dialogue_numbers
from bodeb.scoring.comparison.comparing import compare, name_files
from bodeb.scoring.comparison.controls import parrot
from bodeb.scoring.comparison.findings import CompareOptions
from bodeb.scoring.comparison.marks import difference, is_bold, verdict
from bodeb.scoring.comparison.names import sweeps
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.measurement import average
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError

METRICS = ["dist1", "mtld", "rouge2", "loops"]


def system(vocabulary, seed=0, contexts=40, draws=1):
    chance = random.Random(seed)
    return [
        Reply(
            (f"Question {at}?",),
            " ".join(f"w{chance.randrange(vocabulary)}" for _ in range(8)),
            (f"w1 w2 answer {at}",),
            dialogue_id=str(at // 2),
        )
        for at in range(contexts)
        for _ in range(draws)
    ]


def save(path, replies):
    records = ({"context": r.context, "response": r.response, "reference": r.references} for r in replies)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@pytest.fixture(scope="module")
def found():
    systems = {"dull": system(5), "dull again": system(5, seed=1), "varied": system(500)}
    return compare(systems, METRICS, CompareOptions(controls=["all"], resamples=799))


def test_values_are_those_of_evaluate(found):
    cells = found.systems["varied"].scores
    assert {name: cell.value for name, cell in cells.items()} == evaluate(system(500), METRICS).metrics
    assert cells["dist1"].low < cells["dist1"].value < cells["dist1"].high
    assert (found.contexts, found.dialogues) == (40, 20)


def test_a_real_difference_is_significant_and_another_seed_is_not(found):
    assert found.systems["varied"].scores["dist1"].significant
    assert not any(cell.significant for cell in found.systems["dull again"].scores.values())
    assert all(cell.p is None for cell in found.systems["dull"].scores.values())


def test_the_correction_spans_the_whole_table(found):
    tested = [cell for each in found.systems.values() for cell in each.scores.values() if cell.p is not None]
    smallest = min(tested, key=lambda cell: cell.p)
    assert smallest.p_holm == pytest.approx(smallest.p * len(tested))


def test_the_two_best_are_tested_against_each_other():
    systems = {"dull": system(5), "good": system(60), "best": system(900), "same": system(900)}
    options = CompareOptions(test="t", controls=["human"])
    found = compare({name: systems[name] for name in ("dull", "good", "best")}, ["dist1", "length"], options)
    direct = compare({name: systems[name] for name in ("good", "best")}, ["dist1"], options)
    lead = json.loads(found.render("json"))["top_two"]
    assert list(lead) == ["dist1"]
    assert (lead["dist1"]["best"], lead["dist1"]["runner_up"]) == ("best", "good")
    assert lead["dist1"]["p"] == direct.systems["best"].scores["dist1"].p
    assert found.render("markdown").startswith("best leads on Dist-1.\n")
    assert verdict(compare(systems, ["dist1"], options)).startswith("No system leads")


@settings(max_examples=25, deadline=None)
@given(st.data(), st.lists(st.sampled_from([4, 40, 4000]), min_size=2, max_size=4))
def test_the_verdict_is_true_for_every_order_and_baseline(data, vocabularies):
    """Systems of one vocabulary differ only by chance, and a wider one is far more diverse."""
    systems = {f"s{at}": system(size, seed=at) for at, size in enumerate(vocabularies)}
    order = data.draw(st.permutations(list(systems)))
    baseline = data.draw(st.sampled_from([None, "best", "constant", *systems]))
    options = CompareOptions(baseline=baseline, controls=["constant"], test="t", alpha=0.001)
    found = compare({name: systems[name] for name in order}, ["dist1", "empty", "length"], options)
    widest = [name for name, size in zip(systems, vocabularies, strict=True) if size == max(vocabularies)]
    winners = widest if len(widest) == 1 else []
    assert verdict(found) == (
        f"{winners[0]} leads on Dist-1; no other lead can be told from chance."
        if winners
        else "No system leads by a margin that can be told from chance."
    )
    assert [name for name in found.systems if is_bold(found, "dist1", name)] == winners


def of_lengths(lengths):
    return [Reply((f"Question {at}?",), "w " * count, ("w " * 10,)) for at, count in enumerate(lengths)]


def test_a_lead_must_hold_against_every_system():
    def size(response):
        return len(response.split())

    size.best = "high"
    systems = {"top": of_lengths([12] * 20), "next": of_lengths([11] * 20), "wild": of_lengths([1, 20] * 10)}
    (lead,) = compare(systems, [size], CompareOptions(test="t")).top_two.values()
    assert (lead.best, lead.runner_up, lead.significant) == ("top", "next", False)


@pytest.mark.parametrize(("long", "leads"), [([11, 13] * 9 + [13, 13], False), ([19, 21] * 10, True)])
def test_scores_as_far_from_one_on_either_side_make_no_lead(long, leads):
    found = compare({"short": of_lengths([7, 9] * 10), "long": of_lengths(long)}, ["nasl"])
    assert (difference(found, "nasl", "long"), is_bold(found, "nasl", "short")) == ("▲", leads)


def test_a_mark_has_a_direction_and_the_caption_explains_every_sign(found):
    assert [difference(found, "rouge2", name) for name in ("shuffled", "varied")] == ["▲", "▼"]
    assert all(each in found.render() for each in ("↑ higher is better", "↓ lower is", "▼ below", "Bold is"))


def test_coherence_above_the_peoples_is_warned_of(monkeypatch):
    def by_length(sample):
        return average([len(tokens) / 10 for tokens in sample.words], "")

    monkeypatch.setitem(
        catalog.METRICS, "coherence", replace(catalog.METRICS["coherence"], measure=by_length)
    )
    brief = [replace(reply, response="w1 w2") for reply in system(5)]
    (warning,) = compare({"brief": brief, "wordy": system(5)}, ["coherence"]).notes
    assert "human replies' (0.400) for wordy (0.800). " in warning
    assert compare({"brief": brief}, ["coherence"]).notes == []


def test_the_parrot_uses_the_turns_words_in_another_order():
    said = parrot("I lost my red hat near your old house.", seed=0)
    assert all(run in said for run in ("you lost your", "red hat near", "my old house"))
    assert len({parrot("one two three four five six seven", seed) for seed in range(9)}) > 5
    assert parrot("?", seed=0)


def test_the_best_follows_the_metrics_direction_and_passes_over_controls(found):
    def best(metric):
        return [name for name, each in found.systems.items() if each.scores[metric].best]

    assert best("dist1") == best("loops") == ["varied"]
    assert found.systems["shuffled"].scores["rouge2"].value > 0.5
    assert best("rouge2") in (["dull"], ["dull again"])


def test_controls(found):
    texts = {name: [reply.response for reply in each.replies] for name, each in found.systems.items()}
    assert sorted(texts["shuffled"]) == sorted(texts["human"])
    assert all(int(text.split()[-1]) // 2 != at // 2 for at, text in enumerate(texts["shuffled"]))
    assert (texts["echo"][3], set(texts["constant"])) == ("Question 3?", {"I don't know."})
    assert found.systems["loop"].scores["loops"].value == 1
    assert found.systems["human"].scores["rouge2"].value is None
    with pytest.raises(BodebError, match="human control needs a reference"):
        compare({"a": ["x", "y"]}, ["dist1"], CompareOptions(controls=["human"]))


def test_testing_against_the_best_corrects_for_every_pair():
    systems = {name: system(size) for name, size in [("a", 5), ("b", 500), ("c", 6)]}
    result = compare(systems, ["dist1"], CompareOptions(baseline="best", test="t"))
    a, b, c = (each.scores["dist1"] for each in result.systems.values())
    assert b.p is None
    assert min(a.p_holm, c.p_holm) / min(a.p, c.p) == pytest.approx(3)


def test_contexts_are_matched_in_any_order_and_spelling():
    ours = system(50)
    theirs = [Reply((reply.context[0].lower().replace("?", " ?"),), reply.response) for reply in ours[::-1]]
    result = compare({"theirs": theirs, "ours": ours}, ["rouge2", "length"])
    assert result.systems["theirs"].replies[0].response == result.systems["ours"].replies[0].response
    assert (result.systems["ours"].scores["rouge2"].p, result.dialogues) == (1, 20)


def test_a_repeated_context_lines_up_with_or_without_dialogue_ids():
    ours = [*system(50), replace(system(50)[0], dialogue_id="another")]
    theirs = [replace(reply, dialogue_id=None) for reply in ours]
    assert compare({"ours": ours, "theirs": theirs}, ["length"]).contexts == 41


def test_files_that_differ_are_refused_with_the_counts():
    systems = {"a": system(9), "b": system(9, contexts=30)}
    with pytest.raises(BodebError, match=r"a has 40, b has 30, and they share 30.*--shared-only"):
        compare(systems, ["dist1"])
    assert compare(systems, ["dist1"], CompareOptions(shared_only=True)).contexts == 30
    with pytest.raises(BodebError, match="a has 2, b has 1"):
        compare({"a": ["x", "y"], "b": ["x"]}, ["dist1"], CompareOptions(shared_only=True))


def test_systems_with_more_draws_are_compared_at_equal_size():
    four, two = system(99, draws=4), [reply for reply in system(99) for _ in range(2)]
    result = compare({"two": two, "four": four, "one": system(99)}, ["dist1", "distinct_replies"])
    assert result.systems["four"].scores["dist1"].value == evaluate(four[::4], ["dist1"]).metrics["dist1"]
    assert [each.scores["distinct_replies"].value for each in result.systems.values()] == [0.5, 1, None]
    assert result.systems["four"].scores["distinct_replies"].significant


def test_dialogues_are_recognised_from_sliding_contexts():
    def contexts(topic):
        turns = [f"This is turn number {at} about {topic}." for at in range(6)]
        return [Reply(tuple(turns[max(at - 2, 0) : at]), "x", (turns[at],)) for at in range(1, 6)]

    strangers = [Reply((f"{name}?", "Thanks.", "Bye."), "x") for name in ("Ann", "Bo")]
    numbers = dialogue_numbers([*contexts("tea"), *contexts("rain"), *strangers])
    assert numbers.tolist() == [0] * 5 + [1] * 5 + [2, 3]


def test_names_and_sweeps():
    assert list(name_files(["a/x.jsonl", "a/y.jsonl"])) == ["x", "y"]
    assert list(name_files(["a/x.jsonl", "b/x.jsonl"])) == ["a", "b"]
    assert len(name_files(["x.jsonl", "x.jsonl"])) == 2
    found = sweeps(["k=10", "k=5", "t-0.7", "t-1", "run1", "run2", "seed=1", "seed=2", "alone=3"])
    assert found == {"k=": [("k=5", "5"), ("k=10", "10")], "t-": [("t-0.7", "0.7"), ("t-1", "1")]}


def test_the_command_writes_every_format_with_text_kept_as_text(tmp_path, capsys):
    formulas = ["=1+1", "@SUM(A1)", "-2+3", "+1", "fine;=1"]
    first = [replace(reply, response=formulas[at % 5]) for at, reply in enumerate(system(5))]
    files = [save(tmp_path / "a.jsonl", first), save(tmp_path / "b.jsonl", system(500))]
    outs = [f"--out={tmp_path}/table.{kind}" for kind in ("md", "tex", "csv", "json")]
    names = "--names==a_1|50%,[b]\x1b[2J"
    main(["compare", *files, "--metrics=dist1", names, *outs, f"--side-by-side={tmp_path}/replies.csv"])

    def rows(name):
        return list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))

    cell = json.loads((tmp_path / "table.json").read_text())["systems"]["[b]\x1b[2J"]["metrics"]["dist1"]
    value, spread = f"{cell['value']:.3f}", f"{cell['margin']:.3f}"
    printed, markdown, latex = (
        capsys.readouterr().out,
        *((tmp_path / f"table.{k}").read_text("utf-8") for k in ("md", "tex")),
    )
    assert f"{value}▲±{spread}" in printed
    assert printed.startswith(r"[b]\x1b[2J leads on Dist-1.")
    assert r"[b]\x1b[2J" in printed
    assert f"**{value}**▲ ±{spread}" in markdown
    assert r"| =a\_1\|50% |" in markdown
    assert rf"$\mathbf{{{value}}}_{{\pm {spread}}}$$^{{\bigtriangleup}}$" in latex
    assert r"{=a\_1\textbar{}50\%}" in latex
    assert rows("table.csv")[0]["system"] == "'=a_1|50%"
    assert float(rows("table.csv")[1]["value"]) == cell["value"]
    assert [row["'=a_1|50%"] for row in rows("replies.csv")[:5]] == [
        *(f"'{f}" for f in formulas[:4]),
        "fine;=1",
    ]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--out=r.pdf", ".html"),
        ("--names=a,b", "--names"),
        ("--baseline=z", "best"),
        ("--controls=z", "echo"),
    ],
)
def test_mistakes_are_caught_before_any_scoring(tmp_path, capsys, flag, message):
    with pytest.raises(SystemExit):
        main(["compare", save(tmp_path / "a.jsonl", system(5)), flag, "--device=abacus"])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["markdown", "latex", "csv", "json", "html"])
def test_one_empty_reply_still_renders(kind):
    text = compare({"lone": [""], "other": [""]}, "words").render(kind)
    assert "lone" in text
    assert not {"nan", "NaN"} & set(text.replace(",", " ").split())
