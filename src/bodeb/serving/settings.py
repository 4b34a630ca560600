"""Who may reach a server, and how much one request may ask of it."""

import os
import re

from pydantic import Field

from bodeb.support.errors import BodebError
from bodeb.support.settings import Settings

KEY_VARIABLE = "BODEB_API_KEY"


class AccessSettings(Settings):
    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. Any but loopback needs a key, or --no-auth."""
    port: int = Field(8000, ge=0, le=65535)
    """0 takes a free one."""
    api_key: str | None = Field(None, repr=False)
    """Clients must send this key. Other users of the machine can see a flag, but not $BODEB_API_KEY."""
    auth: bool = True
    """With --no-auth, anyone who can reach the address is let in."""

    def key(self) -> str | None:
        if not self.auth:
            if self.api_key is not None:
                raise BodebError("give only one of --api-key and --no-auth.")
            return None
        key = (os.environ.get(KEY_VARIABLE) or None) if self.api_key is None else self.api_key
        if key is not None and not re.fullmatch("[!-~]+", key):
            raise BodebError("the API key is empty, or cannot go in a header. Use ASCII with no spaces.")
        return key


class RatingAccess(AccessSettings):
    port: int = Field(8001, ge=0, le=65535)
    """0 takes a free one."""


class Limits(Settings):
    max_queue: int = Field(256, gt=0)
    """Replies waiting or in progress. A request that would pass this gets 429."""
    max_n: int = Field(16, gt=0)
    """Replies that one request may ask for."""
    max_messages: int = Field(256, gt=0)
    """Messages in one request."""
    max_body_bytes: int = Field(256 * 1024, gt=0)
    """A larger request gets 413."""
    max_tokens_limit: int = Field(4096, gt=0)
    """A larger `max_tokens` is lowered to this. A reply also ends at half the model's window."""
    drain_seconds: float = Field(30, ge=0)
    """How long shutdown waits for the replies in progress."""

    @property
    def most_replies(self) -> int:
        return min(self.max_n, self.max_queue)


class SampleSettings(Settings):
    limit: int = Field(50, gt=0)
    """How many contexts every rater sees."""
    seed: int = 0
    """Fixes the sample, and with a rater's name, that rater's order and sides."""
    shared_only: bool = False
    """Sample among the contexts that every file has, when the files differ."""
