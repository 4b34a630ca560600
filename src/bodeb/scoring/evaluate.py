"""Score one system's replies."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version

import numpy as np

from bodeb.scoring.catalog import METRICS, Metric
from bodeb.scoring.choosing import Wishes, choose_metrics, warn_of_idle_options, why_undefined
from bodeb.scoring.growth import growth
from bodeb.scoring.measurement import Measurement, average, defined
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import Replies, as_replies
from bodeb.scoring.sample import Sample
from bodeb.support.terminal import log


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float | None]
    """Each metric over all the replies; None where it is undefined."""
    signature: str
    """Every setting behind the numbers. Two results are comparable when their signatures are equal."""
    count: int
    """How many replies were scored."""
    left_out: dict[str, int]
    """For each average that some replies have no value for, how many."""
    undefined: dict[str, str]
    """For each metric that is None, why."""
    growth: dict[str, list[float]]
    """With several replies to a context: `draws`, and the mean number of different ones among that many."""
    catalog: Mapping[str, Metric] = field(repr=False, compare=False)
    _measurements: Mapping[str, Measurement] = field(repr=False, compare=False)

    @cached_property
    def per_reply(self) -> list[dict[str, float | None]]:
        """One dict a reply, in order, with the keys of `metrics`."""
        columns = [each.per_reply(self.count).tolist() for each in self._measurements.values()]
        return [dict(zip(self.metrics, map(defined, row), strict=True)) for row in zip(*columns, strict=True)]


def evaluate(replies: Replies, metrics: Wishes = None, options: ScoreOptions | None = None) -> Scores:
    """Score a file of replies, or a list of dicts with `context`, `response` and `reference`.

    `metrics` holds names, or the sets `words` (all that need no model), `default` and `all`, or fields and functions.
    """
    options = options or ScoreOptions()
    rows = as_replies(replies)
    sample = Sample(rows, options)
    chosen = choose_metrics(
        metrics, rows, has_draws=sample.has_draws(), has_corpus=bool(options.train_corpus)
    )
    warn_of_idle_options(options, chosen)
    measurements = measure(sample, chosen, chosen)
    values = {name: defined(each.on(np.arange(len(rows)))) for name, each in measurements.items()}
    undefined = {name: why_undefined(chosen[name]) for name, value in values.items() if value is None}
    for name in (name for name in undefined if chosen[name].is_named):
        log.warning(f"{name} cannot be computed: {undefined[name]}.")
    gaps = {name: int(np.isnan(m.each).sum()) for name, m in measurements.items() if m.each is not None}
    return Scores(
        metrics=values,
        signature=signature(measurements, len(rows)),
        count=len(rows),
        left_out={name: count for name, count in gaps.items() if 0 < count < len(rows)},
        undefined=undefined,
        growth=growth(sample, chosen),
        catalog=chosen,
        _measurements=measurements,
    )


def measure(
    sample: Sample, names: Collection[str], catalog: Mapping[str, Metric] = METRICS
) -> dict[str, Measurement]:
    has_contexts = any(reply.context for reply in sample.replies)
    found = {}
    # Those with no model go first, so that a mistake in their settings is not met after minutes of work.
    for name in sorted(names, key=lambda name: catalog[name].uses_model):
        if catalog[name].needs in ("contexts", "draws") and not has_contexts:
            found[name] = average([math.nan] * len(sample.replies), "contexts=none")
        else:
            found[name] = catalog[name].measure(sample)
    return {name: found[name] for name in names}


def signature(measurements: Mapping[str, Measurement], count: int) -> str:
    parts = [f"{name}:{each.settings}" for name, each in measurements.items()]
    return "|".join([f"bodeb:{version('bodeb')}", f"replies:{count}", *parts])
