"""What a calibration looks for, and how long it may take."""

from typing import Literal

from pydantic import Field

from bodeb.support.errors import BodebError
from bodeb.support.settings import Settings


class CalibrationSettings(Settings):
    search: Literal["variety", "top-k", "confidence"] | None = None
    """The most variety within the coherence budget; the top-k from 0 to 20 with the best BLEU-2; or a fit of the
    confidence. By default the last for questions with answers, and otherwise the first."""
    accuracy: float | None = Field(None, gt=0, le=1)
    """With questions: set `--abstain` so that this share of the replies that it lets through is right."""
    system: str | None = None
    """With questions: the system prompt that the bot will have, in place of the corpus's and the model's."""
    minutes: float = Field(10, gt=0)
    """The time to spend. Greedy and one other point are always tried, however long they take."""
    coherence_budget: float = Field(0.1, ge=0)
    """The coherence that may be given up, in standard deviations of the scores of greedy's replies."""
    limit: int | None = Field(None, gt=1)
    """Validation contexts for each trial. By default as many as fit the time."""
    trials: int | None = Field(None, gt=0)
    """Try this many of five points on the dial, and ignore the clock. With `--limit`, any machine gives the same."""
    judge_dtype: Literal["float32", "bfloat16", "auto"] = "float32"
    """The type of the judge's matrix products, as in `bodeb evaluate`."""
    seed: int = 0
    max_new_tokens: int = Field(64, gt=0)
    """The longest reply, in tokens."""
    batch_size: int | None = Field(None, gt=0)
    """Replies in progress at once."""

    def search_for(self, has_questions: bool) -> str:
        """Flags that only one search reads choose it, and are refused by another."""
        given = self.model_dump(exclude_defaults=True).keys()
        of_confidence = sorted(given & {"accuracy", "system"})
        of_variety = sorted(given & {"coherence_budget", "trials", "judge_dtype"})
        search = self.search or (
            "confidence" if of_confidence or (has_questions and not of_variety) else "variety"
        )
        if idle := of_variety if search == "confidence" else of_confidence:
            raise BodebError(f"--{idle[0].replace('_', '-')} is not for the {search} search. Leave it out.")
        return search
