"""A model's default decoder against temperature, top-p and min-p at the same Dist-2, on leak-free test contexts.

Each rival has three or so settings. On validation contexts, each setting's temperature is moved until its Dist-2
matches the default's, and the most coherent setting goes on to the test. `guarded` does the same after giving every
rival the default's repeat penalty, length bonus and selection.
"""

import math
from dataclasses import replace
from pathlib import Path

import decoder_lab as lab
import numpy as np
from decoder_lab import Result, System
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bodeb.corpus import Context
from bodeb.engine.decoder import GREEDY, Decoder, choose_decoder
from bodeb.engine.settings import DecodingSettings

# A filter, and the temperature that its search starts from.
RIVALS = {
    "Temperature": [({}, 0.85)],
    "Top-p": [({"top_p": 0.9}, 0.95), ({"top_p": 0.7}, 1.05), ({"top_p": 0.5}, 1.2)],
    "Min-p": [({"min_p": 0.02}, 1.1), ({"min_p": 0.05}, 1.4), ({"min_p": 0.1}, 1.8)],
}
_MATCHING_ROUNDS = 3


def _default(bench: lab.Lab, seeds: int) -> System:
    return System("Default", "", choose_decoder(DecodingSettings(), bench.model.card), seeds=seeds)


def _rival(family: str, decoder: Decoder, temperature: float) -> System:
    decoder = replace(decoder, temperature=round(temperature, 2))
    setting = {"Top-p": f"{decoder.top_p}, T ", "Min-p": f"{decoder.min_p}, T "}.get(family, "")
    return System(family, f"{setting}{decoder.temperature}" + ", guards" * decoder.is_guided, decoder)


def _tuned(bench: lab.Lab, start: Decoder) -> list[System]:
    contexts, default = bench.contexts("validation", bench.options.tuning_contexts), _default(bench, 1)
    bench.write([default], contexts)
    wanted = bench.variety(default, contexts)
    systems = [
        _rival(family, replace(start, **fields), temperature)
        for family, settings in RIVALS.items()
        for fields, temperature in settings
    ]
    seen: list[list[tuple[float, float]]] = [[] for _ in systems]
    for _ in range(_MATCHING_ROUNDS):
        bench.write(systems, contexts)
        for at, system in enumerate(systems):
            seen[at].append((math.log(system.decoder.temperature), bench.variety(system, contexts)))
            heat, variety = np.array(seen[at]).T
            # Variety rises by about 0.6 for each factor of e, until points far enough apart say otherwise.
            slope = max(np.polyfit(heat, variety, 1)[0], 0.15) if np.ptp(heat) > 0.08 else 0.6
            guess = heat.mean() + np.clip((wanted - variety.mean()) / slope, -0.5, 0.5)
            systems[at] = _rival(system.family, system.decoder, math.exp(guess))
    results = sorted(bench.results(systems, contexts), key=lambda result: result.signals["coherence"].mean())
    best = {result.system.family: result.system for result in results}
    return [replace(best[family], seeds=bench.options.rival_seeds) for family in RIVALS]


def _report(bench: lab.Lab, others: list[System]) -> list[Result]:
    contexts = bench.contexts("test")
    systems = [System("Greedy", "", GREEDY), _default(bench, bench.options.seeds), *others]
    greedy, default, *rest = results = bench.results(systems, contexts)
    print(f"\n{len(contexts):,} test contexts. The default is {default.system.decoder}.")
    print(lab.HEADER, *map(lab.row, results), sep="\n")
    print("\nThe default less each other decoder, with the 95% interval and p:")
    for other in (greedy, *rest):
        gains = [lab.paired(default.signals[name] - other.signals[name], contexts) for name in lab.SIGNALS]
        print(
            f"| {other.system.name} | "
            + " | ".join(f"{g:+.3f} ±{m:.3f}, {p:.1g}" for g, m, p in gains)
            + " |"
        )
    print(f"A tenth of the standard deviation of greedy's coherence is {greedy.spread / 10:.3f}.", flush=True)
    return results


def _plot(results: list[Result], contexts: list[Context], out: Path) -> None:
    figure = Figure(figsize=(7.5, 4.4), dpi=130, layout="constrained")
    axes = figure.add_subplot()
    for result, marker in zip(results, "soD^v<>PX*", strict=False):
        mean, margin, _ = lab.paired(result.signals["coherence"], contexts)
        colour = {"Default": "#c2410c", "Greedy": "black", "BODEB": "#7c3aed"}.get(
            result.system.family, "#2563eb"
        )
        axes.errorbar(
            result.variety, mean, margin, fmt=marker, color=colour, elinewidth=0.7, label=result.system.name
        )
    axes.axvline(1, color="#6b7280", linestyle=":", linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="Dist-2, as a share of the human replies'", ylabel="Coherence, with its 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(out, metadata={"Software": None})


def _guards(bench: lab.Lab) -> Decoder:
    kept = _default(bench, 1).decoder
    return replace(
        GREEDY, repeat_penalty=kept.repeat_penalty, length_bonus=kept.length_bonus, candidates=kept.candidates
    )


ROWS = {
    "greedy": lambda bench: [],
    "paper": lambda bench: [System("BODEB", "as published", Decoder(), seeds=bench.options.rival_seeds)],
    "plain": lambda bench: _tuned(bench, GREEDY),
    "guarded": lambda bench: _tuned(bench, _guards(bench)),
}

if __name__ == "__main__":
    flags = lab.parser(__doc__, ROWS)
    flags.add_argument("--seeds", type=int, default=3)
    flags.add_argument("--rival-seeds", type=int, default=3)
    flags.add_argument("--tuning-contexts", type=int, default=200)
    flags.add_argument("--plot", type=Path)
    arguments = flags.parse_args()
    shared = lab.Lab(arguments)
    measured = _report(shared, [system for name in arguments.rows for system in ROWS[name](shared)])
    if arguments.plot:
        _plot(measured, shared.contexts("test"), arguments.plot)
