"""Our own `Engine`: continuations become token ids for the scheduler, and its rows become text again."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import torch

from bodeb.engines.local.prompts import FittedPrompt, encode
from bodeb.engines.local.request import Odds, Request
from bodeb.engines.local.scheduler import Scheduler
from bodeb.engines.local.spelling import Spelling, token_of
from bodeb.engines.local.uncertainty import uncertainty
from bodeb.engines.protocol import Abilities, Continuation, Draft, EngineError, Generated, Token, Uncertainty
from bodeb.engines.stops import apply_stops
from bodeb.models.folder import ModelCard
from bodeb.models.line import Line
from bodeb.models.rendering import Renderer
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed

if TYPE_CHECKING:
    from bodeb.engines.local.grammar import Grammars

_CONTEXT_TOKENS_MEASURED = 32


class LocalEngine:
    def __init__(
        self, scheduler: Scheduler, renderer: Renderer, card: ModelCard, window: int, weights: str = ""
    ) -> None:
        self.scheduler, self.renderer, self.card, self.window = scheduler, renderer, card, window
        self.abilities = Abilities(
            "bodeb's own engine",
            weights,
            window,
            scheduler.batch_size,
            follows_instructions=renderer.style == "chat" and not scheduler.baseline,
            continues_openings=not scheduler.baseline,
            is_local=True,
        )
        self._jobs: dict[Request, tuple[Draft, Spelling]] = {}
        self._requests: dict[Draft, Request] = {}

    @property
    def load(self) -> tuple[int, int]:
        return len(self.scheduler.running), len(self.scheduler.waiting)

    @cached_property
    def _grammars(self) -> "Grammars":
        from bodeb.engines.local.grammar import Grammars

        return Grammars(self.renderer, self.scheduler.sampler.vocabulary)

    def encode(self, asked: Continuation) -> FittedPrompt:
        if asked.raw is not None and self.scheduler.baseline:
            raise BodebError(f"a {self.card.method} model cannot continue a text. Send it messages.")
        return encode(asked, self.renderer, self.window, len(self.scheduler.sampler.vocabulary.visible))

    def _noise_seed(self, asked: Continuation) -> int:
        return self.card.noise_seed if asked.sampling.noise_seed is None else asked.sampling.noise_seed

    def submit(self, continuation: Continuation) -> Draft:
        asked, sampling, encoded = continuation, continuation.sampling, self.encode(continuation)
        seed = derive_seed(asked.seed, asked.draw, encoded.ids)
        one_row = asked.batch_size == 1 or (asked.alone and (sampling.candidates or 1) == 1)
        heard = " ".join([asked.system or "", *asked.turns[::-2]]) if sampling.exact_quotes else ""
        line = Line(
            encoded.ids,
            derive_seed("weights", seed),
            sampling.noise if self.scheduler.runner.is_random else 0.0,
            encoded.room,
            noise_seed=self._noise_seed(asked),
            lasting=sampling.fixed_draw is not None or sampling.independent or one_row,
            tenant=(asked.tenant, encoded.opening if asked.system_is_public else 0),
        )
        request = Request(
            asked,
            line,
            derive_seed("tokens", seed),
            encoded.bare,
            # Plain decoding gives a raw prompt exactly the model's own text, as a harness expects.
            continues=bool(asked.begun.strip()) or (asked.raw is not None and not sampling.is_guided),
            new_grammar=None if asked.schema is None else self._grammars.of(asked.schema),
            quotable=set(pairwise(self.renderer.encode(heard)[: self.window])),
        )
        echoed = self._echo(encoded.ids, asked.logprobs) if asked.echo else ()
        draft = Draft(asked, Generated(dropped_turns=encoded.dropped_turns, echoed=echoed))
        spelling = Spelling(self.renderer, asked.begun, None if asked.raw is None else encoded.ids)
        self.scheduler.submit(request)
        self._jobs[request], self._requests[draft] = (draft, spelling), request
        return draft

    def step(self) -> list[Draft]:
        changed = []
        for request in self.scheduler.step():
            (draft, spelling), (row, *rivals) = self._jobs[request], request.rows
            before = draft.reply
            if isinstance(request.error, torch.OutOfMemoryError):
                draft.error = EngineError(
                    "the device ran out of memory. Lower --batch-size, or use --dtype bfloat16."
                )
            elif request.error:
                draft.error = request.error
            elif not rivals and (
                row.finish_reason or (row.tokens and (draft.asked.streams or draft.asked.stops))
            ):
                grown = replace(spelling.grown(row), dropped_turns=before.dropped_turns, echoed=before.echoed)
                draft.reply = apply_stops(grown, draft.asked.stops)
            if draft.is_over:
                self.cancel(draft)
            if draft.is_over or draft.reply is not before:
                changed.append(draft)
        return changed

    def cancel(self, draft: Draft) -> None:
        if request := self._requests.pop(draft, None):
            del self._jobs[request]
            self.scheduler.cancel(request)

    def wake(self) -> None:
        """A step here never waits."""

    def close(self) -> None:
        for draft in list(self._requests):
            self.cancel(draft)

    @torch.inference_mode()
    def _echo(self, ids: list[int], alternatives: int | None) -> tuple[Token, ...]:
        """The prompt's tokens. With `alternatives`, each but the first has its odds, at the posterior mean."""
        odds: list[Odds | None] = [None] * len(ids)
        if alternatives is not None and len(ids) > 1:
            (logits,) = self.scheduler.runner.read([Line(ids[:1], 0, 0.0, len(ids), ids[1:])])
            odds[1:] = (
                Odds.of(token, row.float().log_softmax(0), alternatives)
                for token, row in zip(ids[1:], logits, strict=True)
            )
        pieces = self.renderer.pieces(ids)
        return tuple(token_of(self.renderer, *each) for each in zip(ids, pieces, odds, strict=True))

    def measured(self, asked: Continuation, reply: Generated) -> Generated:
        """With the uncertainty of each token, as a reply to `asked`, and of the end of the last turn."""
        tokens, encoded = reply.tokens, self.encode(asked)
        if any(token.id is None for token in tokens):  # it opens with text from a plan
            own = self.renderer.encode(reply.text)
            tokens = tuple(Token(text, id=i) for text, i in zip(self.renderer.pieces(own), own, strict=True))
        ids, bare, tokens = encoded.ids, encoded.bare, tokens[: encoded.room]
        # What the two prompts end with is markup. Before it stands the last turn.
        closing = next((n for n in range(min(len(ids), len(bare))) if ids[-1 - n] != bare[-1 - n]), len(bare))
        closing = min(closing, len(ids) - 1)
        read = min(
            len(self.renderer.encode(asked.turns[-1])), _CONTEXT_TOKENS_MEASURED, len(ids) - closing - 1
        )
        if self.scheduler.baseline:  # which does not predict a context's tokens
            read = 0
        start, written = len(ids) - closing - read if read else len(ids), [token.id or 0 for token in tokens]
        nats = uncertainty(self.scheduler.runner, ids[:start], ids[start:] + written, self._noise_seed(asked))
        of_reply = nats[len(nats) - len(written) :]
        return replace(
            reply,
            tokens=tuple(
                replace(token, uncertainty=Uncertainty(*own))
                for token, own in zip(tokens, of_reply.tolist(), strict=True)
            ),
            uncertainty=Uncertainty(*of_reply.mean(0).tolist()),
            context_uncertainty=Uncertainty(*nats[:read].mean(0).tolist()) if read else None,
        )
