"""How unsure the model is of a finished reply, and whether it should therefore withhold it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from bodeb.engine.guidance import pmi
from bodeb.engine.request import Row
from bodeb.engine.settings import DecodingSettings
from bodeb.engine.uncertainty import uncertainty
from bodeb.models.folder import ModelCard
from bodeb.replying.messages import UNCERTAINTIES, Generated, Token, Uncertainty
from bodeb.support.errors import BodebError

if TYPE_CHECKING:
    from bodeb.replying.replier import Replier

_CONTEXT_TOKENS_MEASURED = 32


def token_uncertainties(
    replier: "Replier", ids: list[int], bare: list[int], last_turn: str, reply: list[int], noise_seed: int
) -> tuple[Tensor, Tensor]:
    """Total, aleatoric and epistemic nats, (tokens, 3), over the end of the last turn and over the reply."""
    # What the two prompts end with is markup. Before it stands the last turn.
    closing = next((n for n in range(min(len(ids), len(bare))) if ids[-1 - n] != bare[-1 - n]), len(bare))
    closing = min(closing, len(ids) - 1)
    read = min(len(replier.renderer.encode(last_turn)), _CONTEXT_TOKENS_MEASURED, len(ids) - closing - 1)
    if replier.scheduler.baseline:  # which does not predict a context's tokens
        read = 0
    start = len(ids) - closing - read if read else len(ids)
    found = uncertainty(replier.scheduler.runner, ids[:start], ids[start:] + reply, noise_seed)
    return found[:read], found[len(found) - len(reply) :]


def _mean(nats: Tensor) -> Uncertainty | None:
    return Uncertainty(*nats.mean(0).tolist()) if len(nats) else None


class Withholding(NamedTuple):
    """When the fallback is given: below a confidence, or by a rule that a calibration on conversations stored."""

    least_confidence: float | None = None
    rule: dict[str, Any] | None = None

    @staticmethod
    def of(settings: DecodingSettings, card: ModelCard) -> "Withholding":
        """A threshold by hand overrules a stored one, and one for an accuracy overrules a rule."""
        if settings.min_confidence is not None or not settings.abstain:
            return Withholding(settings.min_confidence)
        if not can_abstain(card):
            raise BodebError(
                "this model has no threshold to abstain at. Run `bodeb calibrate` on it, or give --min-confidence."
            )
        least = card.calibration.get("confidence", {}).get("threshold")
        return Withholding(least, card.calibration["abstention"] if least is None else None)

    @property
    def applies(self) -> bool:
        return bool(self.least_confidence or self.rule)

    def applied_to(self, reply: Generated, fallback: str) -> Generated:
        rule, least = self.rule, self.least_confidence or 0.0
        if (reply.confidence or 0.0) < least or (
            rule and reply.unsureness(rule["measure"]) > rule["threshold"]
        ):
            return replace(
                reply, text=fallback, finish_reason="stop", tokens=(Token(fallback),), abstained=True
            )
        return reply


def can_abstain(card: ModelCard) -> bool:
    return (
        "abstention" in card.calibration
        or card.calibration.get("confidence", {}).get("threshold") is not None
    )


def measured(
    replier: "Replier",
    last_turn: str,
    row: Row,
    reply: Generated,
    settings: DecodingSettings,
    rule: dict[str, Any] | None,
) -> Generated:
    reply = replace(reply, genericness=-pmi(row.log_p, row.log_q, len(row.tokens) + 1))
    if row.tokens and (settings.uncertainty or (rule and rule["measure"] in UNCERTAINTIES)):
        ids, bare = row.request.prompt, row.request.bare_prompt or []
        of_context, of_reply = token_uncertainties(
            replier, ids, bare, last_turn, row.tokens, replier.noise_seed(settings)
        )
        tokens = tuple(
            replace(token, uncertainty=Uncertainty(*nats))
            for token, nats in zip(reply.tokens, of_reply.tolist(), strict=True)
        )
        reply = replace(
            reply, tokens=tokens, uncertainty=_mean(of_reply), context_uncertainty=_mean(of_context)
        )
    return reply
