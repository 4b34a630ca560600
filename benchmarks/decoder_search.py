"""Which ways of decoding earn a place, and what the default costs, on leak-free validation contexts."""

from collections.abc import Callable
from dataclasses import replace

import decoder_lab as lab
import harness
from decoder_lab import System

from bodeb.engine.decoder import GREEDY

_GUARDED = replace(GREEDY, repeat_penalty=2.0, length_bonus=0.5)
_CONTRAST = replace(_GUARDED, contrast=0.6, temperature=0.5)

FAMILIES = [
    System("Greedy", "", GREEDY),
    System("Contrast", "0.6, T 0.5, guards", _CONTRAST),
    System("Contrast", "1.0, greedy, guards", replace(_CONTRAST, contrast=1.0, temperature=0.0)),
    System("Temperature", "0.8, guards", replace(_GUARDED, temperature=0.8)),
    System("Best of 4", "T 0.8, guards", replace(_GUARDED, temperature=0.8, candidates=4)),
    System("Weight noise", "×4, guards", replace(_GUARDED, noise=4.0)),
    System("Weight noise", "×4, head redrawn each token, guards", replace(_GUARDED, noise=4.0), "redrawn"),
    System("Weight noise", "×6, head confined, guards", replace(_GUARDED, noise=6.0), "confined"),
    System("Contrast", "0.6, T 0.5, guards, weight noise ×2", replace(_CONTRAST, noise=2.0)),
]


def _table(systems: list[System], bench: lab.Lab) -> None:
    results = bench.results(systems, bench.contexts("validation"))
    print(lab.HEADER, *map(lab.row, results), sep="\n")


def _cost(bench: lab.Lab) -> None:
    contexts = [context.turns for context in bench.contexts("validation")]

    def replying(every: int = 1, **settings: bool) -> Callable[[int], float]:
        return lambda seed: len(bench.model.replies(contexts[::every], seed=seed, **settings))

    runs = {
        "greedy": replying(mean=True),
        "the default": replying(),
        "with uncertainty": replying(8, uncertainty=True),
    }
    replying(len(contexts), uncertainty=True)(0)
    harness.race(f"{len(contexts)} contexts; every eighth for uncertainty", "replies", runs, 3)


ROWS = {"families": lambda bench: _table(FAMILIES, bench), "cost": _cost}

if __name__ == "__main__":
    arguments = lab.parser(__doc__, ROWS).parse_args()
    shared = lab.Lab(arguments)
    for row_name in arguments.rows:
        ROWS[row_name](shared)
