"""What Prometheus scrapes. No label comes from a request's text, so their number is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bodeb.engines.protocol import Generated
from bodeb.serving.web import CLIENT_GONE
from bodeb.serving.wire import usage

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)
_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/models", "/health", "/metrics")


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("bodeb_requests", "HTTP requests.", ["route", "status"], registry=own)
        self.replies = Counter("bodeb_replies", "Replies, by how they ended.", ["outcome"], registry=own)
        self.tokens = Counter("bodeb_tokens", "Tokens of finished requests.", ["kind"], registry=own)
        self.queued = Gauge("bodeb_queued_replies", "Replies that count against the queue.", registry=own)
        self.running = Gauge("bodeb_running_rows", "Rows in the batch.", registry=own)
        self.waiting = Gauge("bodeb_waiting_rows", "Rows that wait for a place in it.", registry=own)
        self.duration = Histogram(
            "bodeb_completion_seconds", "Time to a whole completion.", buckets=_SECONDS, registry=own
        )
        self.first_text = Histogram(
            "bodeb_first_text_seconds", "Time to a stream's first text.", buckets=_SECONDS, registry=own
        )

    def count(self, replies: list[Generated], seconds: float, *, failed: bool) -> None:
        """A request has left."""
        for reply in replies:
            unfinished = "failed" if failed else "abandoned"
            self.replies.labels("abstained" if reply.abstained else reply.finish_reason or unfinished).inc()
        if all(reply.finish_reason for reply in replies):
            self.duration.observe(seconds)
            counts = usage(replies, len(replies))
            for kind in ("prompt", "completion"):
                self.tokens.labels(kind).inc(counts[f"{kind}_tokens"])


class CountRequests:
    """Middleware."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = CLIENT_GONE

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except Exception:
            status = 500
            raise
        finally:
            self._metrics.requests.labels(
                scope["path"] if scope["path"] in _ROUTES else "other", status
            ).inc()
