"""What every corpus format is read into."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Dialogue:
    """Two or more non-empty turns, no two neighbours by the same speaker."""

    turns: tuple[str, ...]
    system: str | None = None
    id: str = ""
    speakers: tuple[str, ...] | None = None
    """One name a turn where the file gives them; chat roles are `user` and `assistant`."""
    chosen: tuple[int, ...] | None = None
    """The turns to predict, when they were narrowed to one speaker or to unleaked pairs."""
    answers: tuple[tuple[str, ...], ...] | None = None
    """In a set of questions, the acceptable answers at each turn."""

    @property
    def replies(self) -> tuple[int, ...]:
        """Positions of the turns to predict: by default, every turn after the first."""
        return tuple(range(1, len(self.turns))) if self.chosen is None else self.chosen

    def context_at(self, position: int) -> "Context":
        answers = self.answers[position] if self.answers else ()
        return Context(self.turns[:position], self.turns[position], self.id, self.system, answers)


@dataclass(frozen=True, slots=True)
class Context:
    """The turns before one reply, and the reply that a person gave."""

    turns: tuple[str, ...]
    reference: str
    dialogue_id: str
    system: str | None = None
    answers: tuple[str, ...] = ()
    """Every acceptable answer, if the last turn is a question that has them."""
