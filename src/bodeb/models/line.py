"""One sequence being decoded, with all that fixes the weights under which it is read."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Line:
    """The engine appends to `tokens`."""

    prompt: list[int]
    seed: int
    """Fixes all that is random in the network for this line: its weights, latents or noise."""
    noise: float
    """Multiplies that randomness: 0 is the mean, and 1 the method as published."""
    most_tokens: int
    """`tokens` never grows past this."""
    tokens: list[int] = field(default_factory=list)
    noise_seed: int = 0
    """Of the noise that a batch's weight draws share."""
    lasting: bool = False
    """Its draw will serve many tokens, so it is worth making into ordinary weights, and its blocks worth keeping."""
    tenant: tuple[str, int] = ("", 0)
    """Whose cached blocks it may share, and how many of its first tokens it may share with anyone."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.tokens)

    @property
    def draw(self) -> tuple[int, int, float] | None:
        """Equal for lines that have the same weights."""
        return (self.noise_seed, self.seed, self.noise) if self.noise else None

    def ids(self, start: int, stop: int) -> list[int]:
        """A part of the prompt and the tokens, end to end."""
        skipped = len(self.prompt)
        return self.prompt[start:stop] + self.tokens[max(start - skipped, 0) : max(stop - skipped, 0)]
