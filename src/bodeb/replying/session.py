"""Prompts to replies, as text, in one shared batch. Each prompt has settings of its own, and may come at any time."""

from dataclasses import dataclass, field, replace

import torch

from bodeb.engine.batch import Batch, Output
from bodeb.engine.decoder import Decoder, choose_decoder
from bodeb.engine.engine import Engine
from bodeb.engine.rows import Request
from bodeb.engine.settings import DecodingSettings
from bodeb.models.folder import ModelCard
from bodeb.models.rendering import Conversation, Renderer
from bodeb.models.windows import fit_prompt
from bodeb.replying.messages import UNCERTAINTIES, Generated, Prompt, Token, Uncertainty
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

_CONTEXT_TOKENS_MEASURED = 32


@dataclass(frozen=True)
class Parts:
    """A loaded model."""

    engine: Engine
    renderer: Renderer
    card: ModelCard

    def longest_reply(self, settings: DecodingSettings) -> int:
        return min(settings.max_new_tokens, self.card.context_limit // 2)

    def persona(self, given: str | None) -> str | None:
        return self.card.system if given is None else given

    def encode(self, prompt: Prompt, room: int) -> tuple[list[int], list[int]]:
        """The prompt's ids, and the same with the context left out."""
        both = [
            Conversation(turns, self.persona(prompt.system), awaits_reply=True)
            for turns in (prompt.turns, [""])
        ]
        whole, bare = (fit_prompt(one, self.card.context_limit - room) for one in self.renderer.render(both))
        return whole, bare

    def measure(
        self, request: Request, last_turn: str, reply: list[int], settings: DecodingSettings
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Total, aleatoric and epistemic nats, (tokens, 3), over the end of the last turn and over the reply."""
        ids, bare = request.prompt, request.bare_prompt or []
        # What the two prompts end with is markup. Before it stands the last turn.
        closing = next((n for n in range(min(len(ids), len(bare))) if ids[-1 - n] != bare[-1 - n]), len(bare))
        closing = min(closing, len(ids) - 1)
        turn = len(self.renderer.encode(last_turn))
        read = min(turn, _CONTEXT_TOKENS_MEASURED, len(ids) - closing - 1) if self.engine.reads_prompts else 0
        start = len(ids) - closing - read if read else len(ids)
        measured = self.engine.uncertainty(ids[:start], ids[start:] + reply, settings)
        return measured[:read], measured[len(measured) - len(reply) :]


@dataclass
class _Ticket:
    prompt: Prompt
    settings: DecodingSettings
    request: Request
    tokens: list[Token] = field(default_factory=list)
    text: str = ""
    """What `tokens` spell."""


def _mean(measured: torch.Tensor) -> Uncertainty | None:
    return Uncertainty(*measured.mean(0).tolist()) if len(measured) else None


class Session:
    """For one thread. Without `streams`, only finished replies are reported."""

    def __init__(self, parts: Parts, batch: Batch, shared: DecodingSettings, *, streams: bool) -> None:
        self._parts, self._batch, self._shared, self._streams = parts, batch, shared, streams
        self._tickets: dict[int, _Ticket] = {}

    @property
    def busy(self) -> bool:
        return bool(self._tickets)

    @property
    def waiting(self) -> int:
        """Rows with no slot yet. A reply has a row for each of its candidates."""
        return len(self._batch.waiting)

    @property
    def running(self) -> int:
        return len(self._batch.running)

    def submit(
        self,
        prompt: Prompt,
        settings: DecodingSettings,
        logprobs: int | None = None,
        decoder: Decoder | None = None,
    ) -> int:
        """Returns the number under which `step` reports the reply. A `decoder` overrules the settings' own."""
        parts = self._parts
        if settings.abstain and "abstention" not in parts.card.calibration:
            raise BodebError("this model has no threshold to abstain at. Run `bodeb calibrate` on it first.")
        longest = parts.longest_reply(settings)
        ids, bare = parts.encode(prompt, longest)
        seed = derive_seed(settings.seed, prompt.draw, ids)
        fixed = self._shared.fixed_draw if settings.fixed_draw is None else settings.fixed_draw
        request = Request(
            ids,
            derive_seed("weights", seed) if fixed is None else fixed,
            derive_seed("tokens", seed),
            longest,
            decoder or choose_decoder(settings, parts.card),
            bare,
            logprobs,
            wants_pmi=settings.uncertainty or settings.abstain,
        )
        number = self._batch.submit(request)
        self._tickets[number] = _Ticket(prompt, settings, request)
        return number

    def cancel(self, number: int) -> None:
        self._batch.cancel(number)
        self._tickets.pop(number, None)

    def step(self) -> list[tuple[int, Generated]]:
        """Each reply that grew or finished, whole so far. Its text only ever grows."""
        if self._parts.engine.current is not self._batch:
            raise BodebError(
                "this model began other replies before these were read. Finish one call at a time."
            )
        try:
            return [
                (output.number, self._generated(output))
                for output in self._batch.step()
                if output.finish_reason
                or (self._streams and not self._tickets[output.number].settings.abstain)
            ]
        except torch.OutOfMemoryError:
            raise BodebError(
                "the device ran out of memory. Lower --batch-size, or use --dtype bfloat16."
            ) from None

    def _generated(self, output: Output) -> Generated:
        ticket = self._tickets.pop(output.number) if output.finish_reason else self._tickets[output.number]
        measures = ticket.settings.uncertainty or ticket.settings.abstain
        if self._streams or measures:
            self._spell(ticket, output)
        else:
            ticket.text = self._parts.renderer.decode(output.tokens)
        generated = Generated(
            ticket.text.strip(), output.finish_reason, tuple(ticket.tokens), len(ticket.request.prompt)
        )
        return self._measured(ticket, output, generated) if measures and output.finish_reason else generated

    def _spell(self, ticket: _Ticket, output: Output) -> None:
        """Give each new token the text that it adds. A character split over tokens goes to the last of them."""
        decode = self._parts.renderer.decode
        for at in range(len(ticket.tokens), len(output.tokens)):
            text = decode(output.tokens[: at + 1]).rstrip("\ufffd")
            logprob, likeliest = output.odds[at] if output.odds else (None, [])
            alternatives = tuple((decode([token]), value) for token, value in likeliest)
            ticket.tokens.append(Token(text[len(ticket.text) :], logprob, alternatives))
            ticket.text += ticket.tokens[-1].text
        if output.finish_reason and (unfinished := decode(output.tokens)[len(ticket.text) :]):
            ticket.tokens[-1] = replace(ticket.tokens[-1], text=ticket.tokens[-1].text + unfinished)
            ticket.text += unfinished

    def _measured(self, ticket: _Ticket, output: Output, generated: Generated) -> Generated:
        settings = ticket.settings
        rule = self._parts.card.calibration["abstention"] if settings.abstain else None
        generated = replace(generated, genericness=None if output.pmi is None else -output.pmi)
        if settings.uncertainty or (rule and rule["measure"] in UNCERTAINTIES):
            shared = settings.model_copy(update={"noise_seed": self._shared.noise_seed})
            of_context, of_reply = self._parts.measure(
                ticket.request, ticket.prompt.turns[-1], output.tokens, shared
            )
            tokens = tuple(
                replace(token, uncertainty=Uncertainty(*row))
                for token, row in zip(generated.tokens, of_reply.tolist(), strict=True)
            )
            generated = replace(
                generated, tokens=tokens, uncertainty=_mean(of_reply), context_uncertainty=_mean(of_context)
            )
        if rule and generated.unsureness(rule["measure"]) > rule["threshold"]:
            fallback = settings.fallback
            return replace(
                generated, text=fallback, finish_reason="stop", tokens=(Token(fallback),), abstained=True
            )
        return generated
