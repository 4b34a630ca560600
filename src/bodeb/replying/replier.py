"""Prompts to replies, as text. Each prompt has settings of its own, and may come at any time. For one thread."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from bodeb.engine.decoder import Decoder, choose_decoder
from bodeb.engine.profile import Profile
from bodeb.engine.request import Request, Row
from bodeb.engine.scheduler import Scheduler
from bodeb.engine.settings import DecodingSettings
from bodeb.models.folder import ModelCard
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import fit_prompt
from bodeb.replying.confidence import ContextWords, chance, signals_of
from bodeb.replying.measures import Withholding, measured
from bodeb.replying.messages import Generated, Prompt
from bodeb.replying.profiling import profile_of
from bodeb.replying.raw import echo, encode_raw
from bodeb.replying.spelling import Spelling
from bodeb.replying.stops import apply_stops
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

_TURNS_REMEMBERED = 16
"""How many of its own last turns the default decoder avoids saying again."""


@dataclass(eq=False)
class Ticket:
    """A prompt in the engine, and its siblings so far. Their texts only ever grow."""

    prompt: Prompt
    settings: DecodingSettings
    request: Request
    spellings: list[Spelling]
    replies: list[Generated]
    withholding: Withholding
    asked: ContextWords | None
    error: Exception | None = None

    @property
    def finished(self) -> bool:
        return all(reply.finish_reason for reply in self.replies)


class Replier:
    """A loaded model."""

    def __init__(
        self, scheduler: Scheduler, renderer: Renderer, card: ModelCard, context_limit: int, weights: str = ""
    ) -> None:
        self.scheduler, self.renderer, self.card, self.context_limit = (
            scheduler,
            renderer,
            card,
            context_limit,
        )
        self.weights = weights
        """Tells these weights, in this precision, from others."""
        self.tickets: dict[Request, Ticket] = {}

    def persona(self, given: str | None) -> str | None:
        return self.card.system if given is None else given

    def noise_seed(self, settings: DecodingSettings) -> int:
        return self.card.noise_seed if settings.noise_seed is None else settings.noise_seed

    def longest_reply(self, settings: DecodingSettings, decoder: Decoder) -> int:
        """The generous default is only against runaways, so it leaves most of the window to the conversation."""
        usual = min(decoder.longest, max(self.context_limit // 4, Decoder.longest))
        return min(settings.max_new_tokens or usual, self.context_limit // 2)

    def encode(self, prompt: Prompt, room: int) -> tuple[list[int], list[int]]:
        """The prompt's ids, and the same with the context left out. Each leaves `room` in the window."""
        if prompt.raw is not None:
            return encode_raw(self, prompt, room)
        persona, begun = self.persona(prompt.system), np.array(self.renderer.encode(prompt.begun), np.int64)
        both = [Conversation(turns, persona, awaits_reply=True) for turns in (prompt.turns, [""])]
        whole, bare = (replace(one, ids=np.append(one.ids, begun)) for one in self.renderer.render(both))
        limit = self.context_limit - room
        return fit_prompt(whole, limit, in_chat=prompt.in_chat), fit_prompt(bare, limit)

    def submit(
        self,
        prompt: Prompt,
        settings: DecodingSettings,
        decoder: Decoder | None = None,
        *,
        alone: bool = False,
    ) -> Ticket:
        """A `decoder` overrules the settings' own. `alone` promises that no other prompt will share the batch."""
        withholding, asked = Withholding.of(settings, self.card), None
        if prompt.begun and self.scheduler.baseline:
            raise BodebError(f"a {self.card.method} model cannot continue a reply. End with the user's turn.")
        decoder = decoder or choose_decoder(settings, self.card)
        if decoder.avoidance and not self._profile().knows_answers:
            decoder = decoder.for_small_talk()
        longest, fixed = self.longest_reply(settings, decoder), settings.fixed_draw
        ids, bare = self.encode(prompt, longest)
        echoed = echo(self, ids, prompt.logprobs) if prompt.echo else ()
        seeds = [derive_seed(settings.seed, draw, ids) for draw in prompt.draws]
        one_row = settings.batch_size == 1 or (alone and len(seeds) * (decoder.candidates or 1) == 1)
        request = Request(
            ids,
            [
                (derive_seed("weights", s) if fixed is None else fixed, derive_seed("tokens", s))
                for s in seeds
            ],
            longest,
            decoder,
            bare,
            # Plain decoding gives a raw prompt exactly the model's own text, as a harness expects.
            continues=bool(prompt.begun.strip()) or (prompt.raw is not None and not decoder.is_guided),
            penalties=prompt.penalties,
            processors=prompt.processors,
            noise_seed=None if settings.independent else self.noise_seed(settings),
            fixed_draw=fixed is not None,
            lasting=fixed is not None or settings.independent or one_row,
            batch_size=settings.batch_size,
            alternatives=prompt.logprobs,
            wants_pmi=settings.uncertainty or bool(withholding.rule),
            wants_doubts=settings.confidence or bool(withholding.least_confidence),
        )
        if request.wants_doubts:
            persona = self.persona(prompt.system) if prompt.raw is None else None
            asked = ContextWords(prompt.turns, persona, self.renderer, self._profile(), self.context_limit)
        if decoder.avoidance:
            self._prepare_choices(request, prompt)
        self.scheduler.submit(request)
        spellings = [
            Spelling(self.renderer, prompt.begun, None if prompt.raw is None else ids) for _ in seeds
        ]
        unbegun = [Generated("", None, echoed=echoed)] * len(seeds)
        self.tickets[request] = Ticket(prompt, settings, request, spellings, unbegun, withholding, asked)
        return self.tickets[request]

    def _profile(self) -> Profile:
        sampler = self.scheduler.sampler
        sampler.profile = sampler.profile or profile_of(
            self.scheduler, self.renderer, lambda turns, room: self.encode(Prompt(turns), room)[0]
        )
        return sampler.profile

    def _prepare_choices(self, request: Request, prompt: Prompt) -> None:
        encode = self.renderer.encode
        heard = " ".join([self.persona(prompt.system) or "", *prompt.turns[::-2][::-1]])
        request.heard = encode(heard)[-self.context_limit :]
        request.said = [
            encode(turn)[: self.context_limit] for turn in prompt.turns[-2::-2][:_TURNS_REMEMBERED]
        ]
        request.shown = [encode(text) for text in prompt.avoid]

    def cancel(self, ticket: Ticket) -> None:
        if self.tickets.pop(ticket.request, None):
            self.scheduler.cancel(ticket.request)

    def step(self) -> list[Ticket]:
        """Advance every reply by a token. Returns the tickets that have news."""
        changed = []
        for request in self.scheduler.step():
            ticket = self.tickets[request]
            before, ticket.error = list(ticket.replies), request.error
            try:
                for sibling, (row, *rivals) in enumerate([] if ticket.error else request.siblings):
                    if not rivals and not ticket.replies[sibling].finish_reason:
                        ticket.replies[sibling] = self._shown(ticket, row)
            except Exception as error:  # such as a full device, while measuring
                ticket.error = error
            if ticket.error or ticket.finished:
                self.cancel(ticket)
            if ticket.error or ticket.replies != before:
                changed.append(ticket)
        return changed

    def _shown(self, ticket: Ticket, row: Row) -> Generated:
        """What may be shown of a sibling now."""
        prompt, settings, as_it_was = ticket.prompt, ticket.settings, ticket.replies[row.sibling]
        if not row.finish_reason and (
            ticket.withholding.applies or not row.tokens or not (prompt.streams or prompt.stops)
        ):
            return as_it_was
        reply = replace(ticket.spellings[row.sibling].grown(row), echoed=as_it_was.echoed)
        if row.finish_reason and row.request.wants_pmi:
            reply = measured(self, prompt.turns[-1], row, reply, settings, ticket.withholding.rule)
        shown = apply_stops(reply, prompt.stops)
        if not shown.finish_reason:
            return shown
        if not row.finish_reason:
            if settings.uncertainty:  # which is measured only on a reply that has run to its own end
                return as_it_was
            self.scheduler.cancel(ticket.request, row.sibling)
        if ticket.asked:
            shown = self._with_confidence(shown, row, ticket.asked)
        return ticket.withholding.applied_to(shown, settings.fallback)

    def _with_confidence(self, reply: Generated, row: Row, asked: ContextWords) -> Generated:
        weights = self.card.calibration.get("confidence", {}).get("weights")
        signals = signals_of(row, len(reply.tokens), asked, self._profile()) if reply.text.strip() else None
        confidence = chance(signals, weights) if signals else 0.0
        return replace(reply, confidence=confidence, calibrated=weights is not None, signals=signals)

    def _await(self, ticket: Ticket) -> None:
        if not ticket.error:
            self.step()
        if isinstance(ticket.error, torch.OutOfMemoryError):
            raise BodebError("the device ran out of memory. Lower --batch-size, or use --dtype bfloat16.")
        if ticket.error:
            raise ticket.error

    def generate(
        self, prompts: Iterable[Prompt], settings: DecodingSettings, decoder: Decoder | None = None
    ) -> Iterator[Generated]:
        """Every prompt's siblings, in order. Prompts are read only as there comes to be room for them."""
        unread, tickets = iter(prompts), deque[Ticket]()
        following, alone = next(unread, None), True
        try:
            while following or tickets:
                while following and (
                    not tickets
                    or len(self.scheduler.waiting) < (settings.batch_size or self.scheduler.batch_size)
                ):
                    prompt, following = following, next(unread, None)
                    alone &= following is None
                    tickets.append(self.submit(prompt, settings, decoder, alone=alone))
                if tickets[0].finished:
                    yield from tickets.popleft().replies
                else:
                    self._await(tickets[0])
        finally:
            for ticket in tickets:
                self.cancel(ticket)

    def stream(self, prompt: Prompt, settings: DecodingSettings) -> Generator[str, None, Generated]:
        """The first sibling's text, in pieces as it is written. Returns the whole reply."""
        ticket, shown = self.submit(replace(prompt, streams=True), settings, alone=True), ""
        try:
            while not ticket.finished or ticket.replies[0].text != shown:
                if (text := ticket.replies[0].text) == shown:
                    self._await(ticket)
                else:
                    yield text[len(shown) :]
                    shown = text
            return ticket.replies[0]
        finally:
            self.cancel(ticket)
