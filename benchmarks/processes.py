"""What the benchmarks of replying through a server share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))


def measured(*arguments: object) -> dict[str, float]:
    """Run a `bodeb` command to its end."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "bodeb", *map(str, arguments)], stdout=sys.stderr)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bodeb {arguments[0]} failed.")
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "processor_seconds": round(used.ru_utime + used.ru_stime, 2),
        "peak_mb": round(used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)),
    }


def publish(figures: dict[str, object], out: Path) -> None:
    out.write_text(text := json.dumps(figures, indent=1) + "\n")
    print(text, end="")
