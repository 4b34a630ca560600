"""What a caller and a run tell each other about time, so that `--minutes` can bound them both."""

import time
from dataclasses import dataclass, field


@dataclass
class Clock:
    began: float = field(default_factory=time.monotonic)
    tokens_after: int = 0
    """What the caller will do once the model is saved takes about as long as validating on this many tokens."""
    is_main: bool = True
    base: str = ""
    """Set by the run, like `is_main`: where it found its base model."""
