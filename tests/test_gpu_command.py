"""The logic of `make gpu`, with stand-ins for its parts."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = runpy.run_path(str(ROOT / "benchmarks" / "on_a_gpu.py"))


def test_a_rerun_repeats_only_what_failed_or_overran(tmp_path):
    trail = tmp_path / "trail"

    def part(letter, then=""):
        return ["-c", f"print({letter!r}, end='', file=open({str(trail)!r}, 'a'), flush=True); {then}"]

    parts = {"breaks": part("b", "raise SystemExit('no kernel')"), "passes": part("p")}
    assert COMMAND["run"](parts, tmp_path) == ["breaks"]
    assert "no kernel" in (tmp_path / "breaks.txt").read_text()
    for _ in range(2):
        assert COMMAND["run"](parts | {"breaks": part("m")}, tmp_path) == []
    assert trail.read_text() == "bpm"
    assert COMMAND["run"]({"hangs": ["-c", "import time; time.sleep(600)"]}, tmp_path, 0.2) == ["hangs"]


def test_every_file_with_a_test_for_gpus_has_a_part():
    named = {each for part in COMMAND["parts"]("corpus").values() for each in part if each.endswith(".py")}
    needing = {
        path.relative_to(ROOT).as_posix()
        for path in ROOT.glob("tests/*/test_*.py")
        if "cuda.is_available" in path.read_text()
    }
    assert needing <= named
    assert all((ROOT / each).exists() for each in named)
