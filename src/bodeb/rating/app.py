"""The raters' server. Nothing that it sends says which system wrote a reply."""

import unicodedata
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from bodeb.rating.blinding import alike
from bodeb.rating.plan import CRITERIA, Criterion, Showing, Verdict
from bodeb.rating.store import RatingStore
from bodeb.serving.listening import Listener
from bodeb.serving.refusals import Refusal
from bodeb.serving.web import create_app, read_body, refusal_response
from bodeb.support.errors import BodebError
from bodeb.support.terminal import log

Choice = Literal["first", "tie", "second"]

_MOST_BYTES = 4096
_LONGEST_NAME = 60


def _one_spelling(name: str) -> str:
    """Someone who comes back as "ana " is still Ana."""
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    if not 0 < len(name) <= _LONGEST_NAME or any(unicodedata.category(each) == "Cc" for each in name):
        raise ValueError(f"give a name of 1 to {_LONGEST_NAME} characters")
    return name


class _Visit(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    rater: Annotated[str, AfterValidator(_one_spelling)]
    position: int | None = Field(None, ge=0)
    """In this rater's order. By default, the first with no answer."""


class _AnswerBody(_Visit):
    position: int = Field(ge=0)
    plan: str
    choices: dict[Criterion, Choice] = Field(min_length=len(CRITERIA))
    replaces: list[dict[Criterion, Choice]] = []
    """The answers to this pair that the page has shown. Any other was given elsewhere, and stands."""


def _verdicts(showing: Showing) -> dict[Choice, Verdict]:
    if showing.swapped:
        return {"first": "loss", "tie": "tie", "second": "win"}
    return {"first": "win", "tie": "tie", "second": "loss"}


def _showing_at(showings: list[Showing], position: int) -> Showing:
    if position >= len(showings):
        raise Refusal(400, f"position: there are only {len(showings)} pairs.", "invalid_value", "position")
    return showings[position]


def _task(store: RatingStore, rater: str, position: int | None) -> dict[str, Any]:
    showings, answers = store.plan.showings(rater), store.answers(rater)
    done = {answer.pair for answer in answers}
    if position is None:
        position = next((at for at, showing in enumerate(showings) if showing.pair not in done), None)
    progress = {
        "rater": rater,
        "plan": store.plan.fingerprint,
        "position": position,
        "done": len(done),
        "total": len(showings),
        "answered": [showing.pair in done for showing in showings],
    }
    if position is None:
        return progress
    showing = _showing_at(showings, position)
    pair = store.plan.pairs[showing.pair]
    replies = alike(pair.reply, pair.opponent_reply)
    choice_of = {verdict: choice for choice, verdict in _verdicts(showing).items()}
    return progress | {
        "persona": pair.shared_persona,
        "context": pair.context,
        "replies": replies[::-1] if showing.swapped else replies,
        "choices": {each.criterion: choice_of[each.verdict] for each in answers if each.pair == showing.pair},
    }


def _record(store: RatingStore, answer: _AnswerBody) -> dict[str, Any]:
    if answer.plan != store.plan.fingerprint:
        raise Refusal(409, "The server now holds other replies. Reload the page.", "other_plan")
    showing = _showing_at(store.plan.showings(answer.rater), answer.position)
    verdicts, *replaces = (
        {criterion: _verdicts(showing)[choice] for criterion, choice in choices.items()}
        for choices in (answer.choices, *answer.replaces)
    )
    if not store.record(answer.rater, showing, verdicts, replaces):
        message = "This answer was changed in another tab. Here it is as saved: change it again if you wish."
        raise Refusal(409, message, "changed_elsewhere")
    return _task(store, answer.rater, None)


def rating_app(store: RatingStore, listener: Listener) -> FastAPI:
    app = create_app(listener, "rate.html", package="bodeb.rating")

    @app.exception_handler(BodebError)
    async def not_stored(_: Request, error: BodebError) -> Any:
        log.warning(str(error))
        return refusal_response(
            Refusal(503, "The ratings file cannot be reached. Tell the study's organiser.")
        )

    @app.get("/health")
    async def health() -> Any:
        return {"status": "ok"}

    @app.post("/api/task")
    async def task(request: Request) -> Any:
        visit = await read_body(request, _Visit, _MOST_BYTES)
        return await run_in_threadpool(_task, store, visit.rater, visit.position)

    @app.post("/api/answer")
    async def answer(request: Request) -> Any:
        """Answers with the next task, and only once the verdicts are on the disk."""
        return await run_in_threadpool(_record, store, await read_body(request, _AnswerBody, _MOST_BYTES))

    return app
