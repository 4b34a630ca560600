"""What a caller and a run tell each other about time, so that `--minutes` can bound them both."""

import time
from dataclasses import dataclass, field


@dataclass
class Clock:
    began: float = field(default_factory=time.monotonic)
    set_aside: float = 0.0
    """Seconds of the budget that the caller needs once the model is saved."""

    spent_before: float | None = None
    """Set by a run that trains: the seconds of its earlier starts."""
    loading: float = 0.0
    """Set by it too: the seconds that the weights took to load."""
    is_main: bool = True
