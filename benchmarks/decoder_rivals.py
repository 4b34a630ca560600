"""Rival decoders that bodeb does not offer, for `decoder.py`. A rule picks the tokens of one context's replies."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from bodeb.models.protocol import Line
from bodeb.replying.messages import Generated, Prompt
from bodeb.replying.replier import Replier

Rule = Callable[[Tensor, torch.Generator], list[int]]
_CONTEXTS_AT_ONCE = 20


def xtc(threshold: float) -> Rule:
    """Exclude Top Choices, as its author advises: min-p 0.02 first, then on half of the steps the least likely of
    the tokens above the threshold is the only one of them left."""

    def rule(log_p: Tensor, source: torch.Generator) -> list[int]:
        p = log_p.exp()
        p = p * (p >= 0.02 * p.amax(1, keepdim=True))
        p /= p.sum(1, keepdim=True)
        least = p.where(p >= threshold, 2).amin(1, keepdim=True)
        acts = torch.rand(len(p), 1, generator=source) < 0.5
        return torch.multinomial(p.masked_fill(acts & (p > least), 0), 1, generator=source)[:, 0].tolist()

    return rule


def diverse_beams(penalty: float) -> Rule:
    """Vijayakumar et al.'s search with a group for each beam, and their Hamming penalty."""

    def rule(log_p: Tensor, _: torch.Generator) -> list[int]:
        chosen: list[int] = []
        for row in log_p:
            for token, times in Counter(chosen).items():
                row[token] -= penalty * times
            chosen.append(int(row.argmax()))
        return chosen

    return rule


@torch.inference_mode()
def with_rule(model: Replier, prompts: list[Prompt], rule: Rule, cap: int) -> list[Generated]:
    runner, vocabulary = model.scheduler.runner, model.scheduler.sampler.vocabulary
    groups = [[Line(model.encode(prompt, cap)[0], 0, 0.0, cap) for _ in prompt.draws] for prompt in prompts]
    source = torch.Generator().manual_seed(0)
    for start in range(0, len(groups), _CONTEXTS_AT_ONCE):
        batch = groups[start : start + _CONTEXTS_AT_ONCE]
        running = [line for group in batch for line in group]
        assert runner.admit(running)
        while running:
            logits = runner.advance(running)
            for own in filter(None, ([line for line in group if line in logits] for group in batch)):
                scores = torch.stack([logits[line] for line in own]).float()
                scores.masked_fill_(vocabulary.unfit_to_open & (not own[0].tokens), -torch.inf)
                for line, token in zip(own, rule(scores.log_softmax(1), source), strict=True):
                    line.tokens += [] if token in vocabulary.ends else [token]
                    if token in vocabulary.ends or len(line.tokens) == cap:
                        running.remove(line)
                        runner.release(line)
    return [
        Generated(model.renderer.decode(line.tokens).strip(), "length" if len(line.tokens) == cap else "stop")
        for group in groups
        for line in group
    ]
