"""One run over a file: read what it has, and add what it lacks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Self

from bodeb.engines.protocol import Generated, TooLongError
from bodeb.jobs.generate.questions import Question, digest, measures
from bodeb.jobs.generate.rows import Columns, JsonLines
from bodeb.replying.decoder import Decoder
from bodeb.replying.prompting import Prompt, PromptSettings
from bodeb.replying.replier import Replier
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log, progress_bar
from bodeb.variety.repeats import Repeats
from bodeb.variety.shapes import checker, content_of

if TYPE_CHECKING:
    from bodeb.models.processes import Processes


@dataclass
class RunCounts:
    rows: int = 0
    repeats: int = 0
    """Rows of this run that are marked as such."""
    dropped: int = 0
    """Repeats that were not written."""
    short: list[tuple[str, int]] = field(default_factory=list)
    """The prompts for which the model ran dry, each with the rows that it lacks."""
    too_long: int = 0


@dataclass
class _Held:
    """What a file holds."""

    earlier: list[list[str]]
    """Each question's replies from before this run."""
    order: list[int] = field(default_factory=list)
    """Each row's question."""
    counts: Counter[int] = field(default_factory=Counter)
    promised: int = 0
    """The count of rows that the last one expects. One from 0.1.0 expects none."""
    repeats: int = 0
    too_long: dict[int, TooLongError] = field(default_factory=dict)

    def add(self, question: int, promised: int) -> None:
        self.order.append(question)
        self.counts[question] += 1
        self.promised = promised

    @property
    def is_tidy(self) -> bool:
        return self.promised in (0, len(self.order)) and self.order == sorted(self.order)


@dataclass
class Run:
    name: str
    """A digest of all that decides the replies, but for their number."""
    replier: Replier
    questions: list[Question]
    selection: ReplySelection
    decoding: DecodingSettings
    decoder: Decoder
    prompting: PromptSettings
    constants: Columns = field(default_factory=dict)
    is_by_position: bool = False
    """As in a file from 0.1.0, where only a row's place says which question it answers."""

    @classmethod
    def of(
        cls,
        replier: Replier,
        questions: list[Question],
        selection: ReplySelection,
        decoding: DecodingSettings,
        prompting: PromptSettings,
    ) -> Self:
        decoder, engine = replier.decoder(decoding), replier.engine.abilities
        if selection.unique and not decoder.varies:
            raise BodebError("--unique needs the varied decoder. Leave out --mean, --paper and --variety 0.")
        name = derive_seed(
            replier.card.identity,
            engine.model,
            engine.window if engine.is_local else None,  # a server may be started again with another
            digest(questions),
            selection.unique,
            decoding.model_dump(exclude={"batch_size"}, exclude_defaults=True),
            asdict(decoder),
            replier.threshold(decoding),
            replier.calibration.weights,
            *prompting.identity(),
        )
        return cls(f"{name:016x}", replier, questions, selection, decoding, decoder, prompting)

    def write(self, file: JsonLines, overwrite: bool, processes: "Processes | None") -> RunCounts:
        held, draws = _Held([[] for _ in self.questions]), self.selection.draws
        if not overwrite:
            self._read(file, held)
        data = self._data_so_far(held) if self.selection.unique else None
        prompts = {at: self._prompt(at, own, data) for at, own in enumerate(held.earlier) if len(own) < draws}
        replies = self._replies(list(prompts.values()), processes)
        if processes and not processes.is_main:
            return RunCounts(len(held.order) + sum(1 for _ in replies))
        self._add(file, held, prompts, replies)
        self._report_faults(held)
        file.finish(held.is_tidy)
        short = [
            (self.questions[at].turns[-1], draws - held.counts[at])
            for at in prompts
            if at not in held.too_long and held.counts[at] < draws
        ]
        return RunCounts(
            len(held.order), held.repeats, data.dropped if data else 0, short, len(held.too_long)
        )

    def _read(self, file: JsonLines, held: _Held) -> None:
        for number, row in enumerate(file.read()):
            at = self._question_of(row, number)
            if at is None or str(row.get("draw")) != str(held.counts[at]) or self._is_misplaced(row, at):
                fault = (
                    "not written by this model with these settings"
                    if at is None
                    else "repeated or out of order"
                )
                raise BodebError(
                    f"{file.out}, row {number + 1}: {fault}. Choose another --out, or pass --overwrite to replace "
                    "the file."
                )
            held.earlier[at].append(row["response"])
            held.add(at, int(row.get("lines", 0)))

    def _question_of(self, row: Columns, number: int) -> int | None:
        """None for a row that is not this run's."""
        at = str(row.get("prompt_id", number // self.selection.draws if self.is_by_position else ""))
        is_own = row.get("run") == self.name and at.isdecimal() and int(at) < len(self.questions)
        return int(at) if is_own else None

    def _is_misplaced(self, row: Columns, at: int) -> bool:
        return self.is_by_position and row.get("context") != list(self.questions[at].turns)

    def _data_so_far(self, held: _Held) -> Repeats:
        data = Repeats()
        for own in held.earlier:
            for text in own:
                data.add(text if self.prompting.shape is None else content_of(text))
        return data

    def _prompt(self, at: int, said: list[str], data: Repeats | None) -> Prompt:
        """A varied set is written again from its start, which gives the rest that an unbroken run would have."""
        question, kept = self.questions[at], [] if self.decoder.varies and data is None else said
        prompt = self.prompting.applied_to(Prompt(question.turns, question.system, data=data))
        return replace(prompt, draws=range(len(kept), self.selection.draws), avoid=(*prompt.avoid, *kept))

    def _replies(
        self, prompts: list[Prompt], processes: "Processes | None"
    ) -> Iterator[Generated | TooLongError]:
        if not processes:
            return self.replier.answered(prompts, self.decoding, self.decoder)
        from bodeb.jobs.generate.sharing import gathered

        processes.wait()
        own = prompts[processes.rank :: processes.count]
        return gathered(self.replier.answered(own, self.decoding, self.decoder), prompts, processes)

    def _add(
        self,
        file: JsonLines,
        held: _Held,
        prompts: dict[int, Prompt],
        replies: Iterator[Generated | TooLongError],
    ) -> None:
        planned = sum(max(self.selection.draws, len(own)) for own in held.earlier)
        if held.order:
            log.info(f"{file.out} already has {len(held.order):,} of {planned:,} rows.")
        fits = None if self.prompting.shape is None else checker(self.prompting.shape)
        places = ((at, draw) for at, prompt in prompts.items() for draw in prompt.draws)
        with progress_bar(rated=True) as bar:
            task = bar.add_task("Replying", total=planned, completed=len(held.order))
            for (at, draw), reply in zip(places, replies, strict=True):
                if draw < len(held.earlier[at]):
                    continue
                bar.advance(task)
                if isinstance(reply, TooLongError):
                    held.too_long[at] = reply
                    continue
                is_padding = self.selection.unique and (reply.repeat or reply.abstained)
                if is_padding or (fits and not fits(reply.text)):
                    continue
                if reply.text in held.earlier[at]:  # a server may write a set otherwise the second time
                    reply = replace(reply, repeat=True)
                file.add(self._row(at, held.counts[at], reply, planned))
                held.add(at, planned)
                held.repeats += reply.repeat

    def _row(self, at: int, draw: int, reply: Generated, lines: int) -> Columns:
        row = self.questions[at].columns | {"response": reply.text, "draw": draw}
        if self.constants:
            row |= self.constants | {"calibrated": reply.calibrated}
        row |= measures(
            reply, with_logprobs=self.prompting.logprobs, with_uncertainty=self.decoding.uncertainty
        )
        return row | {"prompt_id": at, "lines": lines, "run": self.name}

    def _report_faults(self, held: _Held) -> None:
        if held.too_long:
            at, error = next(iter(held.too_long.items()))
            if len(held.too_long) == len(self.questions):
                raise error
            log.warning(
                f"skipped {len(held.too_long):,} of {len(self.questions):,} prompts. In the first, number "
                f"{at + 1}, {error}"
            )
        if held.order:
            return
        if self.prompting.shape is None:
            raise BodebError("no reply was usable. Look at one in `bodeb chat`.")
        raise BodebError("no reply fitted the schema. Raise --max-new-tokens.")
