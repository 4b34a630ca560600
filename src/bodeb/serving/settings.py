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
    api_key: list[str] = Field([], repr=False)
    """A key that clients may send. Repeat it, or put spaces between several. Other users of the machine can see
    a flag, but not $BODEB_API_KEY."""
    auth: bool = True
    """With --no-auth, anyone who can reach the address is let in."""

    def keys(self) -> tuple[str, ...]:
        if not self.auth:
            if self.api_key:
                raise BodebError("give only one of --api-key and --no-auth.")
            return ()
        given = self.api_key or list(filter(None, [os.environ.get(KEY_VARIABLE)]))
        if not all(re.fullmatch(r"\s*[!-~][!-~\s]*", each, re.ASCII) for each in given):
            raise BodebError("an API key is empty, or cannot go in a header. Use ASCII.")
        return tuple(dict.fromkeys(" ".join(given).split()))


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
