import json
import math
import subprocess
import sys

import pytest

from bodeb.cli.main import main
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.corpus.audit import audit
from bodeb.corpus.entropy import positional_entropy
from bodeb.support.terminal import log


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    monkeypatch.setattr(log, "handlers", [])


def test_the_audit_counts_what_is_there():
    train = [["a b c", "Thanks!", "d"], ["e", "thanks"], ["E.", "Thanks"]]
    findings = audit(
        open_corpus({"train": train, "dev": [["x", "y"]], "test": [["e", "THANKS"], ["q", "thanks", "d"]]})
    )
    sizes = findings["splits"]["train"]
    assert (sizes["dialogues"], sizes["turns"], sizes["replies"], sizes["duplicates"]) == (3, 7, 4, 1)
    assert (sizes["words_per_turn"]["max"], sizes["turns_per_dialogue"]["median"]) == (3, 2)
    assert findings["commonest_replies"] == [{"text": "Thanks!", "count": 3, "share": 0.75}]
    assert {"split": "test", "with": "train", "dialogues": 1, "pairs": 2, "of_pairs": 3} in findings[
        "overlap"
    ]


def test_positional_entropy_has_its_closed_form():
    curves = positional_entropy(["I a", "I b", "I c x", "i d y"] * 2000)
    assert curves["utterances"] == pytest.approx([0, 2, 1])
    assert curves["sequences"] == [8000, 8000, 4000]
    # Of every 14 tokens, 4 are `i`, 4 end a turn, and 6 occur once.
    running_text = 8 / 14 * math.log2(14 / 4) + 6 / 14 * math.log2(14)
    assert curves["chunks"] == pytest.approx([running_text] * 3, abs=0.05)


def test_the_report_marks_scored_turns_and_defuses_text(save, capsys):
    main(["data", str(save("Ann: Hi [bold]\x1b[2J\nBob: Hello.\nAnn: Bye.\n")), "--speaker", "bob"])
    shown = capsys.readouterr().out
    assert "  Ann Hi [bold]\\x1b[2J" in shown and "* Bob Hello." in shown and "  Ann Bye." in shown


def test_out_reads_back_the_same_and_a_plot_is_drawn(save, tmp_path, capsys):
    path = save(
        "".join(f"System: Be kind.\nAnn: Hi {at}.\nBob: Yo\u2028x.\nCy: Bye.\n\n" for at in range(20))
    )
    out, plot = tmp_path / "out.jsonl", tmp_path / "entropy.png"
    main(["data", str(path), "--json", "--out", str(out), "--plot", str(plot), "--speaker", "Cy"])
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["turns"] == 54
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert len(out.read_text(encoding="utf-8").splitlines()) == 20
    before, after = open_corpus(path, CorpusOptions(speaker="Cy")), open_corpus(out)
    for split in before.splits:
        assert list(before.dialogues(split)) == list(after.dialogues(split))


def test_the_corpus_is_never_overwritten(save):
    path = save("a\tb\n")
    with pytest.raises(SystemExit):
        main(["data", str(path), "--out", str(path)])
    assert path.read_text() == "a\tb\n"


def test_it_imports_nothing_heavy(save):
    heavy = "{'torch', 'transformers', 'matplotlib', 'pyarrow', 'datasets'} & set(sys.modules)"
    code = f"import sys; from bodeb.cli.main import main; main(sys.argv[1:]); assert not {heavy}"
    done = subprocess.run([sys.executable, "-c", code, "data", save("a\tb\n")], capture_output=True)
    assert done.returncode == 0, done.stderr
