"""Can BODEB's draws be taught to differ in content? Learns the head's scales for a model of `--method spread`.

It writes one model for each objective, as WORK/OBJECTIVE, for `variety.py many --systems paper`. With L[k, r] the
log-probability of reply r of a set under draw k, the objectives are:

elbo      the mean of L over draws, less the paper's KL, averaged over the head's weights
best      each reply goes to the draw that fits it best
matching  the same, but no two replies go to one draw
mixture   the log of the mean probability over draws

sigma[v, j] = |W[v, j]| * exp(a[j] + b * log(v / vocabulary)), which starts at the paper's 0.05 |W|. A token's number
stands for its rarity. The rest of the network is fixed, so its states are computed once.
"""

import argparse
import math
import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from variety import records

import bodeb
from bodeb.bayes.priors import make_prior
from bodeb.bayes.scales import SIGMA_FLOOR, rho_of
from bodeb.bayes.settings import BayesSettings
from bodeb.models.attention import Tree
from bodeb.models.folder import SCALES, account_folder
from bodeb.models.network import Network
from bodeb.training.batches import OPENING

DRAWS, RIVALS, STEPS = 16, 16, 400
SHARPNESS = 2.0
"""Decoding will be greedy, so replies are scored at a temperature below 1."""


class Set(NamedTuple):
    states: Tensor
    """(places, width): the head's input before each scored token."""
    tokens: Tensor
    """(places, 1 + RIVALS): that token, and the likeliest others."""
    owners: Tensor
    """(places, replies): whose each place is."""


def until_alone(reply: list[int], others: list[list[int]]) -> list[int]:
    """What follows the token at which a reply leaves the rest of its set is not the draw's to choose."""
    for end in range(1, OPENING):
        if others and all(reply[:end] != other[:end] for other in others):
            return reply[:end]
    return reply[:OPENING]


@torch.no_grad()
def read_sets(model: Path, every: int) -> tuple[list[Set], Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    network, head, states, texts, found = (
        Network(stock, as_tree=True),
        stock.lm_head,
        [],
        defaultdict(set),
        [],
    )
    head.register_forward_hook(lambda _, given, __: states.append(given[0][0]))
    for row in records(account_folder(model) / "taught.jsonl"):
        texts[row["messages"][-2]["content"]].add(row["messages"][-1]["content"])
    for prompt, own in list(texts.items())[::every]:
        start = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True
        )
        start, whole = start["input_ids"], [tokenizer(text)["input_ids"] for text in sorted(own)]
        replies = [until_alone(each, [other for other in whole if other is not each]) for each in whole]
        inputs = [start + each[:-1] for each in replies]
        is_scored = torch.cat([torch.arange(len(each)) >= len(start) - 1 for each in inputs])
        ids, lengths = torch.tensor([token for each in inputs for token in each]), list(map(len, inputs))
        logits = network(ids, lengths, is_scored.nonzero()[:, 0])
        places = Tree(ids, lengths).of_tokens[is_scored].unique(return_inverse=True)[1]
        targets = torch.tensor([token for each in replies for token in each])[:, None]
        rivals = logits.scatter(1, targets, -math.inf).topk(RIVALS).indices
        owners = torch.eye(len(replies)).repeat_interleave(torch.tensor(list(map(len, replies))), 0)
        found.append(Set(states.pop()[places], torch.cat([targets, rivals], 1), owners))
    return found, head.weight.detach()


def ratios(a: Tensor, b: Tensor, tokens: Tensor, vocabulary: int) -> Tensor:
    return (a + b * ((tokens[:, None] + 1) / vocabulary).log()).exp()


def likelihoods(own: Set, head: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """L, which is (DRAWS, replies)."""
    tokens, places = own.tokens.unique(return_inverse=True)
    mean = head[tokens]
    drawn = mean + mean.abs() * ratios(a, b, tokens, len(head)) * torch.randn(DRAWS, *mean.shape)
    logits = (own.states @ drawn.mT).gather(2, places.expand(DRAWS, -1, -1))
    return (SHARPNESS * logits).log_softmax(2)[..., 0] @ own.owners


OBJECTIVES = {
    "elbo": lambda fit: fit.mean(0),
    "best": lambda fit: fit.amax(0),
    "matching": lambda fit: fit[linear_sum_assignment(fit.detach(), maximize=True)],
    "mixture": lambda fit: fit.logsumexp(0),
}


def learn(objective: str, sets: list[Set], head: Tensor) -> Tensor:
    torch.manual_seed(0)
    paper, chance = BayesSettings(), random.Random(0)
    level, a, b = (torch.zeros(size, requires_grad=True) for size in (1, head.shape[1], 1))
    optimiser = torch.optim.Adam([{"params": [level], "lr": 0.02}, {"params": [a, b], "lr": 0.005}])
    prior = make_prior("mixture", paper.head_position, paper)
    for _ in range(STEPS):
        log_ratio = math.log(paper.alpha) + level + a
        loss = -OBJECTIVES[objective](likelihoods(chance.choice(sets), head, log_ratio, b)).mean()
        if objective == "elbo":
            some = torch.randint(len(head), (256,))
            sigma = (head[some].abs() * ratios(log_ratio, b, some, len(head))).clamp(min=SIGMA_FLOOR)
            loss = loss + (sigma**2 / (2 * prior.sigma**2) - sigma.log()).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    ratio = ratios(log_ratio, b, torch.arange(len(head)), len(head)).detach()
    print(
        f"{objective}: the median of sigma / |W| is {ratio[::16].median():.3f}, and b {b.item():.2f}",
        flush=True,
    )
    return (head.abs() * ratio).clamp(min=SIGMA_FLOOR)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("model", type=Path)
    flags.add_argument("--objectives", nargs="+", choices=OBJECTIVES, default=list(OBJECTIVES))
    flags.add_argument("--every", type=int, default=2, help="take only every n-th set")
    flags.add_argument("--work", required=True, type=Path, help="a folder outside the repository")
    options = flags.parse_args()
    taught, weights = read_sets(options.model, options.every)
    for name in options.objectives:
        file = bodeb.convert(options.model, options.work / name, layers="head", overwrite=True) / SCALES
        (key,) = load_file(file)
        save_file({key.replace(".ratio", ".rho"): rho_of(learn(name, taught, weights))}, file)
