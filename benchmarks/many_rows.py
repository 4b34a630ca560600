"""`bodeb generate --unique` against a stand-in server that answers at once: its time and memory as the rows grow."""

import argparse
import tempfile
from pathlib import Path
from random import Random

from processes import ROOT, measured, publish
from stand_in import StandIn

DRAWS = 200


def run(url: str, rows: int, folder: Path) -> dict[str, float]:
    prompts, out = folder / f"{rows}.txt", folder / f"{rows}.jsonl"
    shops = ("".join(Random(at).choices("bdgklmnpaiou", k=8)).title() for at in range(rows // DRAWS))
    prompts.write_text("".join(f"Write a one-sentence complaint to the shop {shop}.\n" for shop in shops))
    figures = measured("generate", url, prompts, "--draws", DRAWS, "--unique", "--out", out)
    with out.open("rb") as written:
        return {"rows": sum(1 for _ in written), **figures}


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument(
        "--rows", type=int, default=10_000, help="for the first run; the second has ten times as many"
    )
    flags.add_argument("--out", type=Path, default=ROOT / "results" / "many_rows.json")
    options = flags.parse_args()
    with StandIn("vllm") as server, tempfile.TemporaryDirectory() as scratch:
        server.keeps_requests = False
        few, many = (run(server.url, rows, Path(scratch)) for rows in (options.rows, 10 * options.rows))
    publish({"runs": [few, many], "times_as_long": round(many["seconds"] / few["seconds"], 1)}, options.out)
