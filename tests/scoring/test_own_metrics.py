"""A researcher's own metrics, texts given beside the replies, and the confidence metrics."""

import random
import shutil
import statistics
import subprocess

import numpy as np
import pytest
from scipy import stats

import bodeb
from bodeb import BodebError
from bodeb.cli.main import main

REPLIES = [
    {"context": ["Tea?"], "response": "Yes please", "reference": "yes", "ms": 4, "of": {"x": 1}},
    {"context": ["Rain?"], "response": "Not today, I hope", "reference": "no", "ms": "", "of": {"x": 4}},
]


def words(response):
    return len(response.split())


def test_functions_get_the_parts_that_they_name():
    metrics = {"text": len, "two": lambda context, reference: len(context[-1] + reference), "x": "of.x"}
    assert bodeb.evaluate(REPLIES, metrics).metrics == {"text": 13.5, "two": 7, "x": 2.5}
    found = bodeb.evaluate(REPLIES, ["length", words, "ms", lambda of: of["x"] if of["x"] > 1 else None])
    assert found.metrics == {"length": 3, "words": 3, "ms": 4, "metric4": 4}
    assert found.left_out == {"ms": 1, "metric4": 1}
    assert bodeb.evaluate(REPLIES, words).per_reply == [{"words": 2}, {"words": 4}]


@pytest.mark.parametrize(
    ("metrics", "says"),
    [
        (lambda reply: reply["response"], "raised TypeError.*name parameters response"),
        (lambda response: response, "is 'Yes please'. It must be a finite number"),
        (lambda response, answer: 1, "takes 'answer', which no reply has"),
        ([words, words], "Two metrics are called 'words'"),
        ("of", "must be a finite number"),
        ([3], "a name or a function"),
        ("latency", "no metric 'latency'.*numeric field"),
    ],
)
def test_a_bad_metric_is_explained(metrics, says):
    with pytest.raises(BodebError, match=says):
        bodeb.evaluate(REPLIES, metrics)


@pytest.fixture(scope="module")
def compared():
    chance = random.Random(0)
    systems = {
        name: [
            {"context": f"Question {n}", "response": "so " * chance.randint(1, most), "ms": most}
            for n in range(30)
        ]
        for name, most in {"α = 0.05": 4, "$Ω_1$ & <i>字</i> ą 🙂 ≥ é": 12}.items()
    }

    def my_words(response):
        return len(response.split())

    my_words.best = "low"
    return bodeb.compare(systems, ["length", my_words, "ms"], resamples=200)


def test_a_function_gets_the_interval_and_test_of_the_metric_that_it_copies(compared):
    for system in compared.systems.values():
        ours, theirs = system.scores["length"], system.scores["my_words"]
        assert (ours.value, ours.low, ours.high, ours.p) == (theirs.value, theirs.low, theirs.high, theirs.p)
        assert theirs.best == (system.name == "α = 0.05")
        assert theirs.significant != theirs.best
    assert "my_words" in compared.render("html")
    assert r"my\_words" in compared.render("markdown")


def test_a_notebook_gets_a_table_and_a_dataframe(compared):
    shown = compared._repr_html_()
    assert shown.count("<tr>") == 3
    assert "&lt;i&gt;" in shown
    assert compared.to_dataframe().query("metric == 'ms'").value.tolist() == [4, 12]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_names(compared, tmp_path):
    compared.save(tmp_path / "table.tex", caption="100% ours, σ → 0 字.", label="tab:main")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stdout[-600:]
    assert r"\newlabel{tab:main}" in (tmp_path / "paper.aux").read_text()


def test_a_caption_is_never_dropped(compared, tmp_path, capsys):
    assert r"{$\alpha$ = 0.05}" in compared.render("latex")
    with pytest.raises(BodebError, match="for LaTeX"):
        compared.render("markdown", caption="Ours")
    (tmp_path / "a.csv").write_text("context,response,time ms\nHi,Hello,3\nBye,See you,5\n")
    main(
        [
            "compare",
            str(tmp_path / "a.csv"),
            "--metrics",
            "time ms",
            "--format",
            "latex",
            "--caption",
            "Ours.",
        ]
    )
    printed = capsys.readouterr().out
    assert r"\caption{Ours. Contexts" in printed
    assert "$4.000" in printed


def test_references_and_contexts_may_be_lists_or_files(tmp_path):
    texts, references = ["It is Paris", "It is Bonn"], ["Paris", ["Berlin", "berlin city"]]
    (tmp_path / "refs").write_text("Paris\nBerlin\n")
    (tmp_path / "replies.txt").write_text("\n".join(texts))
    for replies in (texts, tmp_path / "replies.txt"):
        for given in (references, tmp_path / "refs", [str(tmp_path / "refs")], np.array(["Paris", "Berlin"])):
            assert bodeb.evaluate(replies, "accuracy", references=given).metrics == {"accuracy": 0.5}
    found = bodeb.compare(
        {"a": texts}, "accuracy,echoes", references=references, contexts=["It is Paris", "Hi"]
    )
    assert [cell.value for cell in found.systems["a"].scores.values()] == [0.5, 0.5]
    with pytest.raises(BodebError, match="1 references, and the list has 2 replies"):
        bodeb.evaluate(texts, "accuracy", references=["Paris"])


def test_what_cannot_be_computed_or_used_says_so(caplog):
    found = bodeb.evaluate(["Hello there"], "bleu2", context_column="asked", ue_form="original")
    assert found.metrics == {"bleu2": None}
    assert "needs references" in found.undefined["bleu2"]
    for part in ("bleu2 cannot be computed", "--context-column changes nothing", "--ue-form changes nothing"):
        assert part in caplog.text
    assert "BLEU-2 cannot be computed: it needs references" in bodeb.compare({"a": ["Hi"]}, "bleu2").notes[0]
    caplog.clear()
    bodeb.evaluate(["Hello there"], "words")
    assert "cannot be computed" not in caplog.text


def stated(confidences, rights):
    return [
        {"response": "Paris" if right else "Rome", "reference": "Paris", "confidence": confidence}
        for confidence, right in zip(confidences, rights, strict=True)
    ]


def test_confidence_metrics_match_their_definitions():
    chance = np.random.default_rng(0)
    said = np.sort(chance.random(200))
    right = chance.random(200) < said**2
    found = bodeb.evaluate(stated(said, right)[::-1], "words").metrics
    gaps = [abs(said[at : at + 20].mean() - right[at : at + 20].mean()) for at in range(0, 200, 20)]
    assert found["ece"] == pytest.approx(statistics.fmean(gaps))
    assert found["brier"] == pytest.approx(np.mean((said - right) ** 2))
    tied = said.round(1)
    wins = stats.mannwhitneyu(tied[right], tied[~right]).statistic
    assert bodeb.evaluate(stated(tied, right), "auroc").metrics["auroc"] == pytest.approx(
        wins / right.sum() / (~right).sum()
    )


def test_confidence_metrics_at_their_edges():
    assert bodeb.evaluate(stated([0.5] * 20, [0] * 10 + [1] * 10), "auroc,ece").metrics == {
        "auroc": 0.5,
        "ece": 0,
    }
    assert bodeb.evaluate(stated([0.2, 0.9], [1, 1]), "auroc").metrics == {"auroc": None}
    assert "auroc" not in bodeb.evaluate(REPLIES, "words").metrics
    with pytest.raises(BodebError, match="from 0 to 1"):
        bodeb.evaluate(stated([85, 20], [1, 0]), "ece")
