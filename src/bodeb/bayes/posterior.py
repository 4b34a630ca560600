"""The posterior while it trains: one dense draw an update, and the KL term of equation 3.

A Bayesian layer keeps its parameters and gets a new `forward`. The head therefore stays tied to the embedding
without its noise reaching the embedding. In eval mode every layer computes at the mean.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from bodeb.bayes.linear import Layer, affine, in_blocks, in_by_out
from bodeb.bayes.placement import Site, initial_ratio
from bodeb.bayes.priors import Gaussian, Prior, make_prior
from bodeb.bayes.reparameterize import draw_with_kl
from bodeb.bayes.scales import relative_sigma, rho_of
from bodeb.bayes.settings import BayesSettings
from bodeb.support.errors import BodebError
from bodeb.support.networks import gather
from bodeb.support.seeds import derive_seed

RHO_SUFFIX = "_rho"


@dataclass
class _Gaussians:
    """One weight matrix or bias vector."""

    name: str
    layer: Layer
    kind: str
    ratio: float
    prior: Prior
    kl_share: float
    """1 in the ELBO, 1 / size when the KL is averaged within each tensor."""

    @property
    def mean(self) -> Tensor:
        return getattr(self.layer, self.kind)

    def eps(self, seed: int) -> Tensor:
        device = self.mean.device
        generator = torch.Generator(device).manual_seed(derive_seed(seed, self.name))
        return torch.randn(self.mean.shape, generator=generator, device=device)


class Posterior:
    """What both ways of holding the scales share."""

    def __init__(self, sites: list[Site], prior_family: str, settings: BayesSettings) -> None:
        self._seed, self._kl_weight = 0, 0.0
        self._gaussians: list[_Gaussians] = []
        for site in sites:
            prior = make_prior(prior_family, site.position, settings)
            own = [
                _Gaussians(
                    f"{site.name}.{kind}",
                    site.layer,
                    kind,
                    initial_ratio(site, kind, settings),
                    prior,
                    1.0 if settings.kl_scaling == "elbo" else 1 / mean.numel(),
                )
                for kind, mean in site.means.items()
            ]
            self._gaussians += own
            site.layer.forward = partial(self._forward, site.layer, own)

    def set_draw(self, seed: int, kl_weight: float) -> None:
        """Fix the next passes' draw, and the weight of the KL in their gradient."""
        self._seed, self._kl_weight = seed, kl_weight

    def explicit_kl(self) -> Tensor | float:
        """The part of the weighted KL that the caller must add to its loss."""
        return 0.0

    @torch.no_grad()
    def kl(self) -> float:
        """KL(posterior || prior) in nats, summed over every Gaussian."""
        total = 0.0
        for gaussians in self._gaussians:
            offset, sigma = self._offset_and_sigma(gaussians)
            # A closed form reads no draw.
            eps = sigma if isinstance(gaussians.prior, Gaussian) else gaussians.eps(0)
            total += sum(gaussians.prior.kl(*block).sum().item() for block in in_blocks(offset, sigma, eps))
        return total

    @contextmanager
    def noise_on_logits(self, head: Layer) -> Iterator[list[Tensor]]:
        """Collects, at each position, the deviation |sigma_v * h| that draws give the likeliest token's logit."""
        found: list[Tensor] = []
        if not (own := [g for g in self._gaussians if g.layer is head and g.kind == "weight"]):
            yield found
            return
        sigma = self._offset_and_sigma(own[0])[1]

        def collect(_: Layer, given: tuple[Tensor], logits: Tensor) -> None:
            found.append((sigma[logits.argmax(-1)] * given[0]).norm(dim=-1).flatten())

        with head.register_forward_hook(collect):
            yield found

    def stored_scales(self) -> dict[str, Tensor]:
        """The contents of the side file (`bodeb.bayes.scales`)."""
        raise NotImplementedError

    def _forward(self, layer: Layer, own: list[_Gaussians], x: Tensor) -> Tensor:
        return (
            self._drawn_forward(layer, own, x)
            if layer.training
            else affine(layer, x, layer.weight, layer.bias)
        )

    def _drawn_forward(self, layer: Layer, own: list[_Gaussians], x: Tensor) -> Tensor:
        raise NotImplementedError

    def _offset_and_sigma(self, gaussians: _Gaussians) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class LearnedPosterior(Posterior):
    """The paper's: a mean and a rho for every weight, both trained, both float32."""

    def __init__(self, sites: list[Site], prior_family: str, settings: BayesSettings) -> None:
        super().__init__(sites, prior_family, settings)
        self._centres = {g.name: g.mean.detach().clone() for g in self._gaussians}
        for g in self._gaussians:
            g.layer.register_parameter(
                g.kind + RHO_SUFFIX, nn.Parameter(rho_of(relative_sigma(g.mean, g.ratio)))
            )

    def stored_scales(self) -> dict[str, Tensor]:
        return {f"{g.name}.rho": gather(self._rho(g)).cpu() for g in self._gaussians}

    @staticmethod
    def _rho(gaussians: _Gaussians) -> Tensor:
        return getattr(gaussians.layer, gaussians.kind + RHO_SUFFIX)

    def _drawn_forward(self, layer: Layer, own: list[_Gaussians], x: Tensor) -> Tensor:
        weight, *bias = (
            draw_with_kl(
                g.mean,
                self._rho(g),
                g.eps(self._seed),
                self._centres[g.name],
                g.prior,
                self._kl_weight * g.kl_share,
            )
            for g in own
        )
        return affine(layer, x, weight, bias[0] if bias else None)

    def _offset_and_sigma(self, gaussians: _Gaussians) -> tuple[Tensor, Tensor]:
        offset = gather(gaussians.mean) - self._centres[gaussians.name]
        return offset, nn.functional.softplus(gather(self._rho(gaussians)))


class AdapterPosterior(Posterior):
    """For LoRA: the mean is the frozen weight plus its adapter, and sigma is held at ratio * |mean|.

    Nothing the size of the weights is stored. `adapters` maps a parameter's name to a function that returns
    (A, B), shaped (rank, in) and (out, rank), whose product is its change.
    """

    def __init__(
        self,
        sites: list[Site],
        prior_family: str,
        settings: BayesSettings,
        adapters: dict[str, Callable[[], tuple[Tensor, Tensor]]],
    ) -> None:
        super().__init__(sites, prior_family, settings)
        self._adapters = adapters
        if not all(isinstance(g.prior, Gaussian) for g in self._gaussians):
            raise BodebError("--mixture exact needs learned scales. Leave out either it or --lora-rank.")

    def stored_scales(self) -> dict[str, Tensor]:
        return {f"{g.name}.ratio": torch.tensor(g.ratio, dtype=torch.float64) for g in self._gaussians}

    def explicit_kl(self) -> Tensor | float:
        return self._kl_weight * sum(self._adapter_penalties()) if self._kl_weight else 0.0

    def _adapter_penalties(self) -> Iterator[Tensor]:
        """With sigma held, the KL moves only with |B A|^2 / (2 s^2), and |B A|^2 = sum(B'B * A A')."""
        for g in self._gaussians:
            if g.name in self._adapters and isinstance(g.prior, Gaussian):
                a, b = map(gather, self._adapters[g.name]())
                yield g.kl_share * ((b.T @ b) * (a @ a.T)).sum() / (2 * g.prior.sigma**2)

    def _offset_and_sigma(self, gaussians: _Gaussians) -> tuple[Tensor, Tensor]:
        frozen = gather(gaussians.mean)
        offset = torch.zeros_like(frozen, dtype=torch.float32)
        if gaussians.name in self._adapters:
            a, b = map(gather, self._adapters[gaussians.name]())
            in_by_out(gaussians.layer, offset).addmm_(a.T, b.T)
        return offset, relative_sigma(frozen + offset, gaussians.ratio)

    def _drawn_forward(self, layer: Layer, own: list[_Gaussians], x: Tensor) -> Tensor:
        with torch.no_grad():
            noise = [self._offset_and_sigma(g)[1].mul_(g.eps(self._seed)) for g in own]
            bias = (layer.bias + noise[1]).to(layer.bias.dtype) if noise[1:] else None
        if layer.weight.dtype == torch.float32:
            return affine(layer, x, noise[0].add_(layer.weight), bias)
        # Added to bfloat16 weights, small noise would round away. Added to the product's accumulator, it stays.
        rows = x.flatten(0, -2)
        from_noise = affine(layer, rows, noise[0].to(layer.weight.dtype), bias)
        return torch.addmm(from_noise, rows, in_by_out(layer, layer.weight)).unflatten(0, x.shape[:-1])
