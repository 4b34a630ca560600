"""A request's replies: the first at once, then candidates in order, less the repeats and the unfit.

The work is a generator, which yields whenever it must wait for the engine.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bodeb.engines.protocol import Continuation, Draft, Engine, Generated, Token, TooLongError
from bodeb.variety.candidate import Candidate
from bodeb.variety.faults import label_of, refuses, runs_on
from bodeb.variety.judge import Judge
from bodeb.variety.kinds import Kind, idle_turns, kind_of, may_be_open
from bodeb.variety.repeats import Repeats, Ruts
from bodeb.variety.sources import Sources

PATIENCE, PATIENCE_FOR_DATA = 8, 32
"""After so many candidates in a row have been dropped, a source has run dry."""
_FORKS = 20
_LEAST_AT_ONCE, _TURNS_REMEMBERED = 32, 16


class Siblings:
    def __init__(
        self,
        engine: Engine,
        asked: Continuation,
        draws: range,
        avoid: Sequence[str] = (),
        *,
        varied: bool,
        data: Repeats | None = None,
    ) -> None:
        """`data` holds the rows of a data set that these will join. Its prompts are all open, and a sibling that
        could not be found is an empty `repeat`."""
        self._engine, self._asked, self._draws = engine, replace(asked, draw=draws.start), draws
        self._avoid, self._data = avoid, data
        self._heard = asked.turns[-1], [asked.system or "", *asked.turns[-3::-2]]
        kind = kind_of(*self._heard)
        self.kind: Kind = "write" if data is not None and kind != "pick" else kind
        self.news: list[tuple[int, Generated]] = []
        """Siblings that have grown, by their place, and `started` drafts: both for the caller to empty."""
        self.started: list[Draft] = []
        self._first: Draft | None = None
        self._wanted = len(draws)
        self._kept: list[Generated] = []
        self._cut: list[tuple[Generated, Candidate]] = []
        """Candidates that ran on, which are better only than a repeat."""
        self._work = self._varied() if varied else self._independent(avoid)

    def advance(self) -> None:
        next(self._work, None)

    def _start(self, asked: Continuation) -> Draft:
        """What a plan adds to a prompt may not fit the window, and then only that candidate is lost."""
        try:
            draft = self._engine.submit(replace(asked, echo=False) if self._first else asked)
        except TooLongError as error:
            return Draft(asked, error=error)
        self._first = self._first or draft
        self.started.append(draft)
        return draft

    def _show(self, reply: Generated, ahead: int = 0) -> None:
        echoed = self._first.reply.echoed if self._first else ()
        self.news.append((len(self._draws) - self._wanted + ahead, replace(reply, echoed=echoed)))

    def _keep(self, reply: Generated) -> None:
        self._show(reply)
        self._wanted -= 1

    def _independent(self, earlier: Sequence[str]) -> Iterator[None]:
        unbegun, said = iter(self._draws[-self._wanted :]), set(earlier)
        at_once = max(2 * (self._asked.batch_size or self._engine.abilities.batch_size), _LEAST_AT_ONCE)
        pending: deque[Draft] = deque()
        shown: dict[Draft, Generated] = {}
        while self._wanted:
            while len(pending) < min(self._wanted, at_once):
                pending.append(self._start(replace(self._asked, draw=next(unbegun))))
            if error := pending[0].error:
                raise error
            if pending[0].is_over:  # only when all before it are, is it known whether it repeats
                reply = pending.popleft().reply
                self._keep(replace(reply, repeat=reply.text in said))
                said.add(reply.text)
                continue
            for ahead, draft in enumerate(pending if self._asked.streams else ()):
                if draft.reply is not shown.get(draft) and (draft.reply.tokens or draft.reply.text):
                    shown[draft] = draft.reply
                    self._show(replace(draft.reply, finish_reason=None), ahead)
            yield

    def _varied(self) -> Iterator[None]:
        asked, abilities = self._asked, self._engine.abilities
        converses = abilities.follows_instructions and asked.raw is None
        if self.kind == "exact" and converses:
            asked = replace(asked, sampling=replace(asked.sampling, temperature=0.0))
        is_open = bool(asked.sampling.temperature)
        plans = is_open and converses and not asked.begun
        is_pick = plans and self.kind == "pick" and asked.schema is None
        own_turns = asked.turns[-2::-2] if plans else []
        idle = idle_turns(asked.turns, asked.system) if plans and asked.schema is None else 0
        in_a_long_chat = own_turns[:_TURNS_REMEMBERED] if idle or len(own_turns) > 1 else []
        ruts = Ruts([*self._avoid, *in_a_long_chat] if is_open else [], asked.turns[-1], in_a_lull=idle > 1)
        judge = Judge(asked, [*own_turns, *self._avoid], is_pick, self._data)
        sources = Sources(
            self._asked,
            self._start,
            lambda: self._wanted,
            judge,
            abilities.continues_openings,
            in_a_lull=idle > 1,
        )

        # Unless it must be judged whole, the first reply streams from when it is known to be no rut.
        is_judged = is_open and bool((is_pick and self._avoid) or self._data is not None or asked.schema)
        needs_more = self._wanted > 1 or bool(self._avoid and is_pick)
        label = label_of(own_turns[0], asked.system) if own_turns else ""
        forks = _FORKS if is_pick and (needs_more or is_judged or in_a_long_chat) else asked.logprobs
        own = Candidate(replace(asked, streams=asked.streams and not is_judged, logprobs=forks))
        # Only a reply that is left free shows whether the system prompt demands a label.
        opening = self._opened(sources.uttered(own) if self._data and not asked.system else own, label)
        first = self._start(opening.asked)
        planned = sources.planned(first) if plans and needs_more else None  # written beside the first reply
        shown = None
        while not first.is_over:
            if first.asked.streams and first.reply is not shown and ruts.has_left(first.reply.text):
                self._show(opening.joined(shown := first.reply))
            yield
        if first.error:
            raise first.error
        best = judge.first = opening.joined(first.reply)

        if not (is_judged or ruts.holds(first.reply.text)):
            judge.note(best.text)
            self._take(replace(best, repeat=best.text in self._avoid))
        elif is_judged and (fit := judge.accepted(best)):
            self._take(fit)
        if is_open and self._wanted:
            label = label or label_of(best.text, asked.system) * plans
            if plans and not refuses(best.text):  # a plan must not talk a model out of a refusal
                yield from self._fill(planned or sources.planned(first), judge, label)
            yield from self._fill(sources.samples(), judge, label)
            for cut, candidate in self._cut:
                if self._wanted and (fit := judge.accepted(cut, candidate, label)):
                    self._take(fit)
        elif self._asked.sampling.temperature and may_be_open(*self._heard, best.text):
            # Plain samples agree where the model knows one answer. Dropping repeats would select wrong ones.
            yield from self._independent([*self._avoid, best.text])
        if not self._kept and self._data is None:
            # Nothing could better it, and it repeats only if it was shown.
            self._take(replace(best, repeat=bool(self._avoid)))
        stand_ins = self._kept or [Generated("", "stop")]
        for at in range(self._wanted):
            self._keep(replace(stand_ins[at % len(stand_ins)], repeat=True))

    def _take(self, reply: Generated) -> None:
        self._keep(reply)
        if self._data is None:
            self._kept.append(reply)

    def _opened(self, candidate: Candidate, label: str) -> Candidate:
        """With its opening, or else the label, as the start of the reply."""
        asked, opens = candidate.asked, self._engine.abilities.continues_openings
        if asked.begun:
            return candidate
        opening = candidate.opening or ((Token(label),) if label and opens else ())
        if not opening or asked.schema is not None or len(opening) >= asked.most_tokens:
            return replace(candidate, opening=())
        begun, room = "".join(token.text for token in opening).strip(), asked.most_tokens - len(opening)
        return replace(candidate, asked=replace(asked, begun=begun, most_tokens=room), opening=opening)

    def _fill(self, source: Iterator[Candidate | None], judge: Judge, label: str) -> Iterator[None]:
        """Take candidates in order, with about as many in the engine as are still wanted."""
        pending: deque[tuple[Candidate, Draft]] = deque()
        patience = PATIENCE if self._data is None else PATIENCE_FOR_DATA
        dropped, in_a_row, has_more = 0, 0, True
        while self._wanted and in_a_row < patience and (has_more or pending):
            # In a chat, a spare candidate would cost a server a second reading of the whole history.
            spare = min(dropped // 2, 2) if len(self._asked.turns) == 1 else 0
            at_once = min(self._wanted + spare, self._engine.abilities.batch_size)
            while has_more and len(pending) < at_once and (candidate := next(source, False)) is not None:
                if not isinstance(candidate, Candidate):
                    has_more = False
                elif not judge.has_named(candidate.answer):
                    candidate = self._opened(candidate, label)
                    pending.append((candidate, self._start(candidate.asked)))
            if pending and pending[0][1].is_over:
                candidate, draft = pending.popleft()
                if draft.error and not isinstance(draft.error, TooLongError):
                    raise draft.error
                if judge.has_named(candidate.answer):  # it would not have been started, had that been known
                    continue
                whole, reply = candidate.joined(draft.reply), None
                if runs_on(whole, judge.first):
                    self._cut.append((whole, candidate))
                elif reply := judge.accepted(whole, candidate, label):
                    self._take(reply)
                dropped, in_a_row = (dropped, 0) if reply else (dropped + 1, in_a_row + 1)
            elif has_more or pending:
                yield
        for _, draft in pending:
            self._engine.cancel(draft)
