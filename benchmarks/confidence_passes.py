"""More passes over a finished reply, after its cached prompt. Rivals and rejected candidates need them."""

from typing import NamedTuple

import torch
from torch import Tensor

from bodeb.engine.paged import PagedAttention, Stretch, lay_out
from bodeb.engine.runner import BlockRunner
from bodeb.models.protocol import Line
from bodeb.replying.messages import Prompt
from bodeb.replying.replier import Replier

ASKING_ITSELF = "Is that answer correct? Say Yes or No."


class Reading(NamedTuple):
    before: list[int]
    """Read at the mean, or found in the cache."""
    ids: list[int]
    seed: int = 0
    noise: float = 0.0


def last_logits(runner: BlockRunner, lines: list[Line]) -> list[Tensor]:
    """The lines stay admitted."""
    if not runner.admit(lines):
        raise MemoryError("the cache is too small")
    while len(found := runner.advance(lines)) < len(lines):
        pass
    return [found[line] for line in lines]


@torch.inference_mode()
def read_on(runner: BlockRunner, readings: list[Reading]) -> list[Tensor]:
    """For each reading, (len(ids), vocabulary): log-probabilities after each of its ids. The head has no noise."""
    sources = {tuple(each.before): Line(each.before, 0, 0.0, 1) for each in readings}
    last_logits(runner, list(sources.values()))
    lines = [Line(each.before, each.seed, each.noise, len(each.ids)) for each in readings]
    if not runner.admit(lines):
        raise MemoryError("the cache is too small")
    for line, each in zip(lines, readings, strict=True):
        runner.cache.fork(sources[tuple(each.before)], line)
        runner.cache.prepare(line, len(each.ids))
    stretches = [
        Stretch(runner.cache.tables[line].blocks, len(each.before), each.ids)
        for line, each in zip(lines, readings, strict=True)
    ]
    sizes = [len(each.ids) for each in readings]
    slots = torch.tensor(runner.draws.prepare(lines)).repeat_interleave(torch.tensor(sizes))
    runner.draws.assign(slots, slots, runner.network.stock.get_output_embeddings())
    attention = PagedAttention(runner.cache.store, lay_out(stretches, None))
    logits = runner.network.run(attention.ids, attention.positions, attention)
    for line in [*lines, *sources.values()]:
        runner.release(line)
    return list(logits.float().log_softmax(1).split(sizes))


@torch.inference_mode()
def says_yes(model: Replier, prompts: list[Prompt], replies: list[str]) -> list[float]:
    """The log-odds of Yes against No, when the model is asked whether its reply is right."""
    asked = [
        Prompt([*prompt.turns, reply, ASKING_ITSELF], prompt.system)
        for prompt, reply in zip(prompts, replies, strict=True)
    ]
    lines = [Line(model.encode(prompt, 1)[0], 0, 0.0, 1) for prompt in asked]
    logits = torch.stack(last_logits(model.scheduler.runner, lines)).float()
    for line in lines:
        model.scheduler.runner.release(line)
    yes, no = (model.renderer.encode(word)[0] for word in ("Yes", "No"))
    return (logits[:, yes] - logits[:, no]).tolist()
