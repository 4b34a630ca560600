"""A server as an `Engine`: a bounded number of streams in flight, each fitted to the window and retried."""

import queue
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import fields, replace
from functools import cache

from bodeb.engines.protocol import (
    Abilities,
    Continuation,
    Draft,
    EngineError,
    Generated,
    Sampling,
    StillReasoningError,
    TooLongError,
)
from bodeb.engines.servers.client import Rejected, Unavailable, retrying
from bodeb.engines.servers.openai import SAMPLING, OpenAi, refused_field
from bodeb.engines.servers.transcript import Transcript
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

_OVERFLOW = re.compile(r"context (length|size|window)|maximum model length", re.IGNORECASE)
_PROMPT_TOKENS = re.compile(
    r"(?<!at least )(?<!bound for )\b(\d+)"
    r"(?:(?: tokens)?\) exceeds|(?: tokens)? in the (?:messages|prompt)| input tokens)"
)
_BYTES_A_TOKEN, _TOKENS_A_TURN = 4, 6
_PAUSE_A_STREAM, _LONGEST_PAUSE = 0.08, 0.25
"""Seconds between reports, after the first text. Each takes time from a server on the same processor."""


def _estimate(*texts: str | None) -> int:
    return sum(
        len((text or "").encode(errors="replace")) // _BYTES_A_TOKEN + _TOKENS_A_TURN for text in texts
    )


def _without_old_turns(asked: Continuation, window: int | None) -> Continuation:
    """By an estimate, a quarter of the window at a time, so that the server's cache goes on matching."""
    over = _estimate(asked.system, *asked.turns) + asked.most_tokens - window if window else 0
    if not window or over <= 0:
        return asked
    turns, to_drop = list(asked.turns), over + (-over % (window // 4 + 1) if asked.in_chat else 0)
    while len(turns) > 1 and (to_drop > 0 or len(turns) % 2 == 0):
        to_drop -= _estimate(turns.pop(0))
    return replace(asked, turns=turns)


@cache
def _say_once(message: str) -> None:
    log.info(message)


class ServerEngine:
    close: Callable[[], object]

    def __init__(self, dialect: OpenAi, abilities: Abilities, reasoning_opened: str) -> None:
        self.abilities, self._dialect, self._opened = abilities, dialect, reasoning_opened
        self.model_name = (
            dialect.model.rpartition("/")[2] if dialect.model.endswith(".gguf") else dialect.model
        )
        """Without the path that llama.cpp gives."""
        self.shares_its_window = False
        """All of its replies in progress must fit in one window."""
        self._refused: set[str] = set()
        """The fields that the server has shown that it does not take."""
        self._waiting: deque[Draft] = deque()
        self._running: dict[Draft, Future[None]] = {}
        self._news: queue.SimpleQueue[tuple[Draft, Generated | Exception] | None] = queue.SimpleQueue()

    @property
    def load(self) -> tuple[int, int]:
        return len(self._running), len(self._waiting)

    def submit(self, continuation: Continuation) -> Draft:
        own = [field.name for field in fields(Sampling) if field.name not in SAMPLING]
        wanted = [name for name in own if getattr(continuation.sampling, name) != getattr(Sampling, name)]
        for name in (
            wanted + ["echo"] * continuation.echo + ["logits_processor"] * len(continuation.processors)
        ):
            raise BodebError(
                f"{name} needs bodeb's own engine, and this model runs in {self.abilities.name}. "
                "Leave it out, or give a model folder."
            )
        if continuation.begun and not self.abilities.continues_openings:
            raise BodebError(f"{self.abilities.name} cannot continue a reply. End with the user's turn.")
        if continuation.tenant and not self.abilities.keeps_tenants_apart:
            _say_once(
                f"{self.abilities.name} may share its own cache among keys and salts, whatever bodeb asks of it."
            )
        self._waiting.append(draft := Draft(continuation))
        self._admit()
        return draft

    def _admit(self) -> None:
        while self._waiting and (not self._running or self._has_room(self._waiting[0])):
            draft = self._waiting.popleft()
            self._running[draft] = self._dialect.client.start(self._write(draft))

    def _has_room(self, draft: Draft) -> bool:
        if len(self._running) >= (draft.asked.batch_size or self.abilities.batch_size):
            return False
        together = [each.asked for each in (draft, *self._running)] if self.shares_its_window else []
        needed = sum(_estimate(each.system, *each.turns) * 5 // 4 + each.most_tokens for each in together)
        return needed <= (self.abilities.window or needed)

    def step(self) -> list[Draft]:
        changed: dict[Draft, None] = {}
        with suppress(queue.Empty):
            news = self._news.get(timeout=0.1)
            while True:
                if news and news[0] in self._running:
                    draft, latest = news
                    changed[draft] = None
                    if isinstance(latest, Exception):
                        draft.error = latest
                    else:
                        draft.reply = latest
                    if draft.is_over:
                        del self._running[draft]
                news = self._news.get_nowait()
        self._admit()
        return list(changed)

    def cancel(self, draft: Draft) -> None:
        if writing := self._running.pop(draft, None):
            writing.cancel()
        elif not draft.is_over and draft in self._waiting:
            self._waiting.remove(draft)

    def wake(self) -> None:
        self._news.put(None)

    async def _write(self, draft: Draft) -> None:
        try:
            self._news.put((draft, await self._fitted(draft)))
        except Exception as error:
            self._news.put((draft, error))

    async def _fitted(self, draft: Draft) -> Generated:
        """Only the server can count tokens, so its refusals lead to a request that it takes."""
        asked, refused = _without_old_turns(draft.asked, self.abilities.window), set(self._refused)
        while True:
            path, body = self._dialect.request(asked, refused)
            try:
                reply: Generated = await retrying()(self._streamed, draft, asked, path, body)
                self._do_without(refused)
                return reply
            except Rejected as error:
                if error.status not in (400, 413, 422):
                    raise
                if not _OVERFLOW.search(error.said):
                    if not (field := refused_field(body, error.said)) or field in refused:
                        # Without the address, since a client of `bodeb serve` may read it.
                        raise BodebError(
                            f"{self.abilities.name} refused the request ({error.said}). Change it."
                        ) from None
                    refused.add(field)
                elif len(asked.turns) > 1:
                    exchanges = (len(asked.turns) - 1) // 2 * 3 // 4
                    asked = replace(asked, turns=asked.turns[-2 * exchanges - 1 :])
                elif asked.most_tokens:  # some servers want room for all of it
                    asked = replace(asked, most_tokens=0)
                else:
                    raise self._too_long(asked, error.said) from None

    def _do_without(self, refused: set[str]) -> None:
        """Only once that has helped, or one bad request would change the replies to all others."""
        for field in (refused - self._refused) & {"seed", *SAMPLING}:
            log.warning(f"{self._dialect.client.name} does not take {field}, so its replies go without.")
        self._refused |= refused

    def _too_long(self, asked: Continuation, said: str) -> TooLongError:
        counted, window = _PROMPT_TOKENS.search(said), self.abilities.window
        tokens = int(counted[1]) if counted else _estimate(asked.system, *asked.turns)
        by = f" by {'' if counted else 'about '}{max(tokens + 1 - window, 1):,} tokens" if window else ""
        return TooLongError(
            f"the last message{', with the system prompt,' * bool(asked.system)} is too long{by} for the window of "
            f"{self.abilities.name} ({said}). Shorten it, or give the server a larger context."
        )

    async def _streamed(
        self, draft: Draft, asked: Continuation, path: str, body: dict[str, object]
    ) -> Generated:
        name, dropped = self._dialect.client.name, len(draft.asked.turns) - len(asked.turns)
        transcript = Transcript(asked, "" if asked.begun or asked.raw is not None else self._opened)
        due_at = 0.0
        try:
            async with aclosing(self._dialect.client.events(path, body)) as events:
                async for event in events:
                    transcript.add(piece := self._dialect.piece(event))
                    is_due = asked.streams and time.monotonic() > due_at
                    if is_due or transcript.may_have_stopped(piece):
                        reply = replace(transcript.reply(), dropped_turns=dropped)
                        if reply.finish_reason:
                            return reply
                        if is_due and reply.text:
                            self._news.put((draft, reply))
                            due_at = time.monotonic() + min(
                                _PAUSE_A_STREAM * len(self._running), _LONGEST_PAUSE
                            )
            if not transcript.finish_reason:
                raise Unavailable(f"{name} stopped in the middle of a reply. Look at its log, and try again.")
        except Unavailable as error:
            if not transcript.is_in_a_loop:  # at which Ollama breaks off, as it would on every other try
                # What was shown cannot be undone, so it is not tried again.
                raise (EngineError(str(error)) if due_at else error) from None
            transcript.finish_reason = "length"
        reply = replace(transcript.reply(is_whole=True), dropped_turns=dropped)
        if transcript.has_reasoned:
            _say_once("This model reasons before it replies. Its reasoning is left out.")
            if not reply.text and reply.finish_reason == "length":
                raise StillReasoningError(
                    "the model was still reasoning at the limit of tokens. Raise --max-new-tokens."
                )
        return reply
