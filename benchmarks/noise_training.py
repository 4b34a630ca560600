"""Whether training with more noise, or letting the scales be learned, makes weight noise a better source of variety.

Each variant goes on from one fine-tuned --model, and then replies greedily from its draws, with the default's guards,
to leak-free validation contexts.
"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import decoder_lab as lab
import torch
from safetensors.torch import load_file

import bodeb
from bodeb.bayes.posterior import RHO_SUFFIX
from bodeb.bayes.priors import Gaussian
from bodeb.engine.decoder import Decoder
from bodeb.models.folder import SCALES
from bodeb.training.trainer import Trainer

_FROM_DRAWS = Decoder(repeat_penalty=2.0, length_bonus=0.5, candidates=1)


@dataclass(frozen=True)
class Variant:
    alpha: float
    trained: bool = True
    rho_rate: float = 1.0
    """Multiplies the learning rate of the scales."""
    prior: float | None = None
    """One width for every weight's prior, in place of the paper's."""
    kl_weight: float = 1.0


VARIANTS = {
    "added": Variant(0.2, trained=False),
    "trained": Variant(0.2),
    "learned": Variant(0.05, rho_rate=1000),
    "narrow": Variant(0.05, rho_rate=1000, prior=0.02, kl_weight=10),
}


@contextmanager
def _training_as(variant: Variant) -> Iterator[None]:
    """Neither change is in the product, so they are patched in."""

    class WithOwnRate(Trainer):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            scales = [p for name, p in self.trained.items() if name.endswith(RHO_SUFFIX)]
            undecayed = next(group for group in self.optimiser.param_groups if not group["weight_decay"])
            undecayed["params"] = [p for p in undecayed["params"] if all(p is not rho for rho in scales)]
            self.optimiser.add_param_group({**undecayed, "params": scales})
            own = self.optimiser.param_groups[-1]
            self.optimiser.register_step_pre_hook(lambda *_: own.update(lr=own["lr"] * variant.rho_rate))

    with ExitStack() as patches:
        patches.enter_context(patch("bodeb.training.train.Trainer", WithOwnRate))
        if variant.prior:
            patches.enter_context(
                patch("bodeb.bayes.posterior.make_prior", return_value=Gaussian(variant.prior))
            )
        yield


def _made(name: str, options: Namespace) -> Path:
    variant, folder = VARIANTS[name], options.work / name
    if not variant.trained:
        return bodeb.convert(options.model, folder, alpha=variant.alpha)
    with _training_as(variant):
        return bodeb.train(
            options.corpus,
            folder,
            base=options.model,
            alpha=variant.alpha,
            kl_weight=variant.kl_weight,
            max_steps=options.steps,
            batch_tokens=512,
            validation_tokens=2048,
            speaker=options.speaker,
        )


def _median_sigma(folder: Path) -> str:
    rhos = [rho.flatten() for name, rho in load_file(folder / SCALES).items() if name.endswith(".rho")]
    return f"{torch.nn.functional.softplus(torch.cat(rhos).median()):.4f}" if rhos else "as it starts"


if __name__ == "__main__":
    flags = lab.parser(__doc__, VARIANTS)
    flags.add_argument("--steps", type=int, default=30)
    arguments = flags.parse_args()
    print(lab.HEADER)
    for row_name in arguments.rows:
        made = _made(row_name, arguments)
        bench = lab.Lab(Namespace(**vars(arguments) | {"model": made}))
        system = lab.System(row_name, f"(median σ {_median_sigma(made)})", _FROM_DRAWS)
        print(*map(lab.row, bench.results([system], bench.contexts("validation"))), flush=True)
