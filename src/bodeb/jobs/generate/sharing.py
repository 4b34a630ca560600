"""A run's prompts, shared among the processes that `torchrun` or `accelerate launch` started."""

from collections.abc import Iterator, Sequence
from itertools import islice

from accelerate.utils import gather_object

from bodeb.engines.protocol import Generated, TooLongError
from bodeb.models.processes import Processes
from bodeb.replying.prompting import Prompt

_PROMPTS_BETWEEN_GATHERS = 64


def gathered(
    own: Iterator[Generated | TooLongError], prompts: Sequence[Prompt], processes: Processes
) -> Iterator[Generated | TooLongError]:
    """Each process has answered every n-th prompt, and all get every reply, in order."""
    step = _PROMPTS_BETWEEN_GATHERS * processes.count
    for start in range(0, len(prompts), step):
        places = range(start + processes.rank, min(start + step, len(prompts)), processes.count)
        numbered = [(at, list(islice(own, len(prompts[at].draws)))) for at in places]
        for _, replies in sorted(gather_object(numbered), key=lambda each: each[0]):
            yield from replies
