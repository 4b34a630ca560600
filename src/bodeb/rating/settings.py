"""What is sampled for raters, and where they reach it."""

from pydantic import Field

from bodeb.serving.settings import AccessSettings
from bodeb.support.settings import Settings


class RatingAccess(AccessSettings):
    port: int = Field(8001, ge=0, le=65535)
    """0 takes a free one."""


class SampleSettings(Settings):
    limit: int = Field(50, gt=0)
    """How many contexts every rater sees."""
    seed: int = 0
    """Fixes the sample, and with a rater's name, that rater's order and sides."""
    shared_only: bool = False
    """Sample among the contexts that every file has, when the files differ."""
