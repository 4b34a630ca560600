"""The candidates for a set of siblings, best first: from plans and forks, and then by sampling.

Their order does not depend on how many are wanted or on timing, so asking for more leaves the first unchanged.
A source yields None while it waits for the engine.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from itertools import count, cycle
from random import Random

from bodeb.engines.protocol import Continuation, Draft, Token
from bodeb.variety.candidate import Candidate
from bodeb.variety.faults import disclaims, label_of
from bodeb.variety.judge import Judge
from bodeb.variety.picks import ranked_picks
from bodeb.variety.plans import ideas_in, listing, with_note
from bodeb.variety.repeats import Repeats
from bodeb.variety.shapes import values_in
from bodeb.variety.words import is_a_murmur, openings_for, stems, voices_for, wording_for

Source = Iterator[Candidate | None]

_LISTS_AT_ONCE, _LISTS_KEPT = 3, 24
_IDEAS_A_PLAN = 6
"""About so many come of one, which says how many plans to start ahead of need."""
_BARREN_PLANS, _PLANS_FOR_A_SET = 3, 3
_FIELDS_PLANNED, _WORDS_OF_A_VALUE = 4, 4
_SAMPLING_HEAT = 1.25


class Sources:
    def __init__(
        self,
        asked: Continuation,
        start: Callable[[Continuation], Draft],
        wanted: Callable[[], int],
        judge: Judge,
        opens: bool,
        *,
        in_a_lull: bool,
    ) -> None:
        """`wanted` says how many replies are still to be found, and `opens` whether the engine continues an opening.
        In a lull the user has stopped saying anything, so the bot must bring up something new."""
        self._asked, self._start, self._wanted = replace(asked, streams=False, alone=False), start, wanted
        self._judge, self._opens, self._in_a_lull = judge, opens, in_a_lull
        # A murmur shows no language.
        self._wording, self._plans = wording_for(asked.turns[-2 if in_a_lull else -1]), count()
        self._is_free = (
            asked.schema is None and asked.raw is None and not (judge.is_pick or asked.begun or in_a_lull)
        )
        self._voices = voices_for(asked.turns[-1]) if self._is_free else []
        self._starts = ["", *openings_for(asked.turns[-1])] if self._voices else [""]

    def uttered(self, candidate: Candidate) -> Candidate:
        """In quotes, if it is an utterance, or if the model would otherwise only say that it is an AI."""
        start = self._starts[(candidate.asked.draw - self._asked.draw) % len(self._starts)]
        is_quoted = self._voices or (self._is_free and disclaims(self._judge.first.text))
        has_a_label = label_of(self._judge.first.text, self._asked.system)
        return candidate.in_quotes(start) if is_quoted and self._opens and not has_a_label else candidate

    def _candidate(self, note: str, number: int, heat: float) -> Candidate:
        asked = self._asked
        # A model copies the turns that it wrote in a lull, whatever their subject, so it is not shown them.
        while note and self._in_a_lull and len(asked.turns) > 2 and is_a_murmur(asked.turns[-1]):
            asked = replace(asked, turns=asked.turns[:-2])
        asked = with_note(asked, note) if note else asked
        sampling = replace(asked.sampling, temperature=asked.sampling.temperature * heat)
        return self.uttered(Candidate(replace(asked, sampling=sampling, draw=asked.draw + number), note=note))

    def _plan(self, request: str, *, of_answers: bool) -> Draft:
        opening = ("1." if of_answers else self._wording["new" if self._in_a_lull else "about"]) * self._opens
        plan = listing(self._asked, request, opening, next(self._plans), of_answers=of_answers)
        # Ideas are used as they come. For one reply the plan ends first, and leaves it the server's cache.
        return self._start(replace(plan, streams=not of_answers and self._wanted() > 1))

    def samples(self) -> Iterator[Candidate]:
        heat = _SAMPLING_HEAT if not self._asked.sampling.is_guided else 1
        return (self._candidate("", number, heat) for number in count(1))

    def planned(self, first: Draft) -> Source:
        """Its first plans start now. It may be read once `first`, the model's own reply, is over."""
        if self._judge.is_pick:
            return self._picks(first, self._answer_lists())
        if self._asked.schema is not None:
            return self._records(first)
        return self._topics(self._topic_list(""))

    def _answer_lists(self) -> list[Draft]:
        return [self._plan(self._wording["answers"], of_answers=True) for _ in range(_LISTS_AT_ONCE)]

    def _picks(self, first: Draft, plans: list[Draft]) -> Source:
        given, lists, tried = self._judge.given, deque[list[str]](maxlen=_LISTS_KEPT), set[str]()
        while True:
            lists += yield from _ideas(plans)
            self._judge.listed = {stems(idea) - given for ideas in lists for idea in ideas}
            fresh = [
                pick for pick in ranked_picks(first.reply, list(lists), given) if pick.answer not in tried
            ]
            if not fresh:
                return
            for pick in fresh:
                tried.add(pick.answer)
                if pick.opening and self._opens:
                    yield replace(
                        self._candidate("", 0, 0), opening=pick.opening, answer=pick.answer * pick.is_listed
                    )
                elif pick.is_listed:
                    note = self._wording["answer"].format(pick.answer)
                    yield replace(self._candidate(note, 0, 0), answer=pick.answer)
            plans = self._answer_lists()

    def _topic_list(self, within: str) -> Draft:
        narrowed = f" {self._wording['within'].format(within)}" if within else ""
        return self._plan(
            self._wording["new_topics" if self._in_a_lull else "topics"] + narrowed, of_answers=False
        )

    def _subjects(self, plan: Draft) -> Iterator[str | None]:
        """In levels: when the first plan's ideas are used, each of them is the subject of a plan of its own."""
        plans, subjects, known, barren = deque([plan]), deque([""]), Repeats(), 0
        begun = 1
        while plans and barren < _BARREN_PLANS:
            plan, read, barren = plans.popleft(), 0, barren + 1
            while (unread := ideas_in(plan)[read:]) or not plan.is_over:
                if not unread:
                    yield None
                for idea in unread:
                    read += 1
                    if stems(idea) - self._judge.given and not known.holds(idea, self._judge.given):
                        known.add(idea, self._judge.given)
                        subjects.append(idea)
                        barren = 0
                        yield idea
            ahead = min(1 + self._wanted() // _IDEAS_A_PLAN, _LISTS_AT_ONCE) if self._judge.data else 1
            while (
                subjects
                and len(plans) < ahead
                and (self._judge.data or begun < _PLANS_FOR_A_SET + len(subjects) // 2)
            ):
                plans.append(self._topic_list(subjects.popleft()))
                begun += 1

    def _topics(self, plan: Draft) -> Source:
        """For data, the people who write differ too."""
        voices, numbers = cycle(self._voices if self._voices and self._judge.data else [""]), count(1)
        said = stems(*self._asked.turns) if self._in_a_lull else frozenset()
        for subject in self._subjects(plan):
            if subject is None:
                yield None
                continue
            if subject[1:].islower():  # or the list's capital would show in the reply
                subject = subject.lower()
            number = next(numbers)
            note = f"{self._wording['topic'].format(subject)} {next(voices)}"
            candidate = self._candidate(f"({note.strip()})", number, 0.8)
            if not self._in_a_lull:
                yield candidate
            elif stems(subject) - said:
                yield self._turned_to(subject, candidate)

    def _turned_to(self, subject: str, candidate: Candidate) -> Candidate:
        """A model that is in a rut ignores a note, so the reply opens by naming its subject."""
        phrases = self._wording.get("turns", "").split("|")
        phrase = phrases[(candidate.asked.draw + len(self._asked.turns) // 2) % len(phrases)]
        if not (phrase and self._opens) or len(subject.split()) > _WORDS_OF_A_VALUE:
            return candidate
        label = label_of(self._asked.turns[-2], self._asked.system)
        return replace(candidate, opening=(Token(f"{label} {phrase.format(subject)}".strip()),))

    def _records(self, first: Draft) -> Source:
        """A list of values for each short field that the prompt leaves free. Each candidate gets one from each."""
        names = [
            name
            for name, value in values_in(first.reply.text).items()
            if isinstance(value, str | int | float)
            and len(str(value).split()) <= _WORDS_OF_A_VALUE
            and stems(str(value)) - self._judge.given
            and not isinstance(value, bool)
        ][:_FIELDS_PLANNED]
        if len(names) < 2:
            yield from self._topics(self._topic_list(""))
            return
        chance, numbers = Random(self._asked.seed + self._asked.draw), count(1)
        used = {name: dict[str, None]() for name in names}
        while True:
            plans = [self._plan(self._wording["values"].format(name), of_answers=True) for name in names]
            lists = yield from _ideas(plans)
            fresh = {
                name: [v for v in ideas if v not in used[name]]
                for name, ideas in zip(names, lists, strict=True)
            }
            if not any(fresh.values()):
                return
            for name, values in fresh.items():
                chance.shuffle(values)
                used[name] |= dict.fromkeys(values)
            for at in range(max(map(len, fresh.values()))):
                # A field that has run out of new values takes one of its latest again.
                pools = {name: fresh[name][at : at + 1] or list(used[name])[-64:] for name in names}
                chosen = "; ".join(f"{name}: {chance.choice(pool)}" for name, pool in pools.items() if pool)
                yield self._candidate(self._wording["record"].format(chosen), next(numbers), 1)


def _ideas(plans: list[Draft]) -> Generator[None, None, list[list[str]]]:
    while not all(plan.is_over for plan in plans):
        yield None
    return list(map(ideas_in, plans))
