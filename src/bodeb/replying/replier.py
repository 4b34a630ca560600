"""Prompts to replies, on any engine. Each prompt has settings of its own, and may come at any time. For one thread."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from bodeb.engines.opening import open_engine
from bodeb.engines.protocol import Draft, Engine, Generated, Token, TooLongError
from bodeb.engines.settings import LoadingSettings
from bodeb.models.folder import CARD, ModelCard, read_card
from bodeb.replying.calibration import home_elsewhere, read_calibration
from bodeb.replying.confidence import ALTERNATIVES, ContextWords, chance, signals_of
from bodeb.replying.decoder import LONGEST_IN_PAPERS, Decoder, choose_decoder
from bodeb.replying.prompting import Prompt, without_fallbacks
from bodeb.replying.settings import FALLBACK, DecodingSettings
from bodeb.support.errors import BodebError
from bodeb.variety.siblings import Siblings

if TYPE_CHECKING:
    from bodeb.engines.local.engine import LocalEngine

_GIVEN = Generated("", "stop")


@dataclass(eq=False)
class Ticket:
    """A prompt in the engine, and its siblings so far. Their texts only ever grow."""

    prompt: Prompt
    settings: DecodingSettings
    decoder: Decoder
    threshold: float | None
    siblings: Siblings
    replies: list[Generated]
    asked: ContextWords | None
    """None if no confidence is wanted."""
    error: Exception | None = None
    drafts: set[Draft] = field(default_factory=set)
    """Those in the engine."""

    @property
    def finished(self) -> bool:
        return bool(self.replies[-1].finish_reason)  # they finish in order


class Replier:
    """A model on an engine."""

    def __init__(self, engine: Engine, card: ModelCard, home: Path) -> None:
        """`home` is the folder of its card, or where one would go."""
        self.engine, self.card, self.home = engine, card, home
        self.calibration = read_calibration(home, card)
        self.tickets: set[Ticket] = set()
        self._owners: dict[Draft, Ticket] = {}

    @property
    def folder(self) -> Path | None:
        """If the model is one that bodeb made."""
        return self.home if (self.home / "config.json").exists() else None

    def local(self, wanted: str) -> "LocalEngine":
        if not self.engine.abilities.is_local:
            raise BodebError(
                f"{wanted} needs bodeb's own engine, and this model runs in {self.engine.abilities.name}. "
                "Leave it out, or give a model folder."
            )
        return cast("LocalEngine", self.engine)

    def persona(self, given: str | None) -> str | None:
        return self.card.system if given is None else given

    def decoder(self, settings: DecodingSettings) -> Decoder:
        return choose_decoder(settings, self.card, self.calibration, self.engine.abilities)

    def threshold(self, settings: DecodingSettings) -> float | None:
        """A threshold by hand overrules a stored one."""
        if settings.min_confidence is not None or not settings.abstain:
            return settings.min_confidence
        if self.calibration.threshold is None:
            gone = (
                "its stored threshold is on a measure that bodeb no longer has, so "
                * self.calibration.had_a_rule
            )
            raise BodebError(
                f"{gone}this model has no threshold to abstain at. Run `bodeb calibrate` on questions with "
                "--accuracy, or give --min-confidence."
            )
        return self.calibration.threshold

    def longest_reply(self, settings: DecodingSettings, decoder: Decoder) -> int:
        """The generous default is only against runaways, so it leaves most of the window to the conversation."""
        if not (window := self.engine.abilities.window):
            return settings.max_new_tokens or decoder.longest
        usual = min(decoder.longest, max(window // 4, LONGEST_IN_PAPERS))
        return min(settings.max_new_tokens or usual, window // 2)

    def submit(self, prompt: Prompt, settings: DecodingSettings, decoder: Decoder | None = None) -> Ticket:
        """A `decoder` overrules the settings' own. A prompt that cannot be answered has its ticket's `error` set."""
        decoder, threshold = decoder or self.decoder(settings), self.threshold(settings)
        if settings.uncertainty:
            self.local("uncertainty")
        prompt = replace(
            prompt,
            turns=without_fallbacks(prompt.turns, (settings.fallback, FALLBACK)),
            system=self.persona(prompt.system) if prompt.raw is None else None,
            system_is_public=prompt.system is None,
            sampling=decoder.sampling,
            seed=settings.seed,
            most_tokens=self.longest_reply(settings, decoder),
            batch_size=settings.batch_size,
            streams=prompt.streams and not threshold,
            alone=prompt.alone and len(prompt.draws) == 1,
        )
        is_rated = settings.confidence or bool(threshold)
        asked = replace(prompt, logprobs=max(prompt.logprobs or 0, ALTERNATIVES)) if is_rated else prompt
        siblings = Siblings(
            self.engine, asked, prompt.draws, prompt.avoid, varied=decoder.varies, data=prompt.data
        )
        words = ContextWords(prompt.turns, prompt.system, siblings.kind) if is_rated else None
        ticket = Ticket(
            prompt, settings, decoder, threshold, siblings, [Generated()] * len(prompt.draws), words
        )
        self.tickets.add(ticket)
        self._advance(ticket)
        return ticket

    def cancel(self, ticket: Ticket) -> None:
        self.tickets.discard(ticket)
        while ticket.drafts:
            del self._owners[draft := ticket.drafts.pop()]
            self.engine.cancel(draft)

    def step(self) -> list[Ticket]:
        """Let the engine work for a moment. Returns the tickets that have news."""
        touched: dict[Ticket, None] = {}
        for draft in self.engine.step():
            if ticket := self._owners.get(draft):
                touched[ticket] = None
                if draft.is_over:
                    self._owners.pop(draft).drafts.remove(draft)
        return [ticket for ticket in touched if self._advance(ticket)]

    def _advance(self, ticket: Ticket) -> bool:
        siblings = ticket.siblings
        try:
            siblings.advance()
        except Exception as error:  # whatever is wrong with this prompt, its neighbours go on
            ticket.error = error
        news, started, siblings.news, siblings.started = siblings.news, siblings.started, [], []
        self._owners |= dict.fromkeys(started, ticket)
        ticket.drafts.update(started)
        try:
            for at, reply in news:
                ticket.replies[at] = self._shown(ticket, reply)
        except Exception as error:
            ticket.error = error
        if ticket.error or ticket.finished:
            self.cancel(ticket)
        return bool(news or ticket.error)

    def _shown(self, ticket: Ticket, reply: Generated) -> Generated:
        """What may be shown of a sibling now."""
        prompt, settings = ticket.prompt, ticket.settings
        if not reply.finish_reason and not prompt.streams:
            return Generated()
        reply = replace(reply, decoder=ticket.decoder.name, threshold=ticket.threshold or None)
        if reply.repeat and prompt.data is not None:
            return reply
        if reply.finish_reason and ticket.asked:
            reply = self._rated(reply, ticket.asked)
        if ticket.asked and (reply.finish_reason or prompt.logprobs is not None):
            tokens, echoed = (_as_asked(each, prompt.logprobs) for each in (reply.tokens, reply.echoed))
            reply = replace(reply, tokens=tokens, echoed=echoed)
        if reply.finish_reason and reply.tokens and settings.uncertainty:
            reply = self.local("uncertainty").measured(prompt, reply)
        if reply.threshold and (reply.confidence or 0.0) < reply.threshold:
            tokens = (Token(settings.fallback),)
            return replace(reply, text=settings.fallback, finish_reason="stop", tokens=tokens, abstained=True)
        return reply

    def _rated(self, reply: Generated, asked: ContextWords) -> Generated:
        weights = self.calibration.weights
        if not reply.text.strip():
            return replace(reply, confidence=0.0, calibrated=weights is not None)
        if signals := signals_of(reply, asked):
            return replace(
                reply, confidence=chance(signals, weights), calibrated=weights is not None, signals=signals
            )
        note = f"{self.engine.abilities.name} gave no token probabilities"
        if reply.threshold:
            raise BodebError(
                f"{note}, so there is no confidence to hold to a threshold. Leave the threshold out."
            )
        return replace(reply, confidence_note=note)

    def answered(
        self, prompts: Iterable[Prompt], settings: DecodingSettings, decoder: Decoder | None = None
    ) -> Generator[Generated | TooLongError]:
        """Every prompt's siblings, in order, as they finish. One that is too long has its error in place of each.

        Prompts are read as there comes to be room for them.
        """
        unread, tickets, given = iter(prompts), deque[Ticket](), 0
        following, alone = next(unread, None), True
        batch = settings.batch_size or self.engine.abilities.batch_size

        def has_room(prompt: Prompt) -> bool:
            """A varied set starts small and grows, and would then wait behind every prompt that came after it."""
            most_rows = batch * (8 if len(prompt.draws) == 1 else 4)
            return self.engine.load[1] < batch and (len(tickets) - 1) * len(prompt.draws) < most_rows

        try:
            while following or tickets:
                while following and (not tickets or has_room(following)):
                    prompt, following = following, next(unread, None)
                    alone &= following is None
                    tickets.append(self.submit(replace(prompt, alone=alone), settings, decoder))
                ticket = tickets[0]
                if (reply := ticket.replies[given]).finish_reason:
                    ticket.replies[given] = _GIVEN
                    yield reply
                elif isinstance(ticket.error, TooLongError):
                    yield ticket.error
                elif ticket.error:
                    raise ticket.error
                else:
                    self.step()
                    continue
                if (given := given + 1) == len(ticket.replies):
                    tickets.popleft()
                    given = 0
        finally:
            for ticket in tickets:
                self.cancel(ticket)

    def generate(
        self, prompts: Iterable[Prompt], settings: DecodingSettings, decoder: Decoder | None = None
    ) -> Iterator[Generated]:
        """The same, but a prompt that is too long is an error."""
        with closing(self.answered(prompts, settings, decoder)) as replies:
            for reply in replies:
                if isinstance(reply, TooLongError):
                    raise reply
                yield reply

    def stream(self, prompt: Prompt, settings: DecodingSettings) -> Generator[str, None, Generated]:
        """The first sibling's text, in pieces as it is written. Returns the whole reply."""
        ticket, shown = self.submit(replace(prompt, streams=True, alone=True), settings), ""
        try:
            while not ticket.finished or ticket.replies[0].text != shown:
                if ticket.error:
                    raise ticket.error
                if (text := ticket.replies[0].text) == shown:
                    self.step()
                else:
                    yield text[len(shown) :]
                    shown = text
            return ticket.replies[0]
        finally:
            self.cancel(ticket)


def _as_asked(tokens: tuple[Token, ...], alternatives: int | None) -> tuple[Token, ...]:
    """Without the probabilities that were fetched only for the confidence."""
    if alternatives is None:
        return tuple(Token(token.text, id=token.id) for token in tokens)
    return tuple(replace(token, alternatives=token.alternatives[:alternatives]) for token in tokens)


def load_replier(
    source: str | Path, loading: LoadingSettings, *, serving: bool = False, card: ModelCard | None = None
) -> Replier:
    """A `card` stands in for a folder's own."""
    engine, card = open_engine(str(source), loading, serving=serving, card=card)
    if (Path(source) / CARD).is_file():
        return Replier(engine, card, Path(source).resolve())
    home = home_elsewhere(engine.abilities)
    stored = read_card(home) or card
    return Replier(
        engine, card.model_copy(update=stored.model_dump(include={"decoding", "calibration"})), home
    )
