"""The doubt above which a bot gives its fallback reply."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bodeb.replying.messages import MEASURES, Generated
from bodeb.scoring.measurement import Values


def choose_rule(replies: Sequence[Generated], coherence: Values, share: float) -> dict[str, Any] | None:
    """The measure that leaves the most coherent replies when `share` are withheld, and its threshold."""
    rules: list[dict[str, Any]] = []
    for name in MEASURES:
        values = np.array([reply.unsureness(name) for reply in replies])
        if np.ptp(values) > 0:
            threshold = float(np.quantile(values, 1 - share))
            kept = float(coherence[values <= threshold].mean())
            rules.append({"measure": name, "threshold": threshold, "coherence_kept": round(kept, 4)})
    if not rules:
        return None
    overall = {"share": share, "replies": len(replies), "coherence": round(float(coherence.mean()), 4)}
    tried = {rule["measure"]: rule["coherence_kept"] for rule in rules}
    return {**max(rules, key=lambda rule: rule["coherence_kept"]), **overall, "tried": tried}
