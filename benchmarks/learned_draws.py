"""Can BODEB's draws be taught to differ in content? For a model of `--method spread`.

Only one column of the head is Gaussian: that of the thermostat, whose input is large where the model has a choice.
Its mean is 0, and sigma[v] = exp(a + b * log(v / vocabulary)), which starts at the paper's 0.05 |W|. A token's number
stands for its rarity. With L[k, r] the log-probability of reply r of a set under draw k, the objectives are:

elbo      the mean of L over draws, less the paper's KL, averaged over the column
best      each reply goes to the draw that fits it best
matching  the same, but no two replies go to one draw
mixture   the log of the mean probability over draws

Each is decoded greedily under eight draws on half of the validation questions, and the winner on the test's. Figures go
to results/spread.json.
"""

import argparse
import math
import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from variety import DATA, RESULTS, SIBLINGS, records, scored, store

from bodeb.bayes.priors import make_prior
from bodeb.bayes.settings import BayesSettings
from bodeb.models.attention import Tree
from bodeb.models.folder import account_folder
from bodeb.models.network import Network
from bodeb.training.batches import OPENING

DRAWS, RIVALS, STEPS, AT_ONCE = 16, 512, 300, 8
SHARPNESS = 20.0
"""Decoding will be greedy, so replies are scored at a low temperature."""


class Set(NamedTuple):
    logits: Tensor
    """(places, 1 + RIVALS): of each scored token, and of the likeliest others."""
    tokens: Tensor
    heat: Tensor
    """(places, 1): the column's input."""
    owners: Tensor
    """(places, replies): whose each place is."""


class Taught:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        stock = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        self.network, self.head = Network(stock, as_tree=True), stock.lm_head.weight.detach()
        self._column = int(stock.model.norm.weight.abs().argmin())
        stock.model.norm.register_forward_pre_hook(
            lambda _, given: setattr(self, "_states", given[0][0].float())
        )

    def start(self, prompt: str) -> list[int]:
        messages = [{"role": "user", "content": prompt}]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    @torch.no_grad()
    def read(self, sequences: list[list[int]], wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The mean's logits, and the column's input, after the wanted tokens."""
        ids, lengths = (
            torch.tensor([token for each in sequences for token in each]),
            list(map(len, sequences)),
        )
        logits = self.network(ids, lengths, wanted).float()
        states = self._states[Tree(ids, lengths).of_tokens[wanted]]
        return logits, states[:, [self._column]] / states.square().mean(1, keepdim=True).sqrt()


def read_sets(model: Taught, file: Path, every: int) -> list[Set]:
    texts, found = defaultdict(list), []
    for row in records(file):
        texts[row["messages"][-2]["content"]].append(row["messages"][-1]["content"])
    for prompt, own in list(texts.items())[::every]:
        start, replies = model.start(prompt), [model.tokenizer(text)["input_ids"][:OPENING] for text in own]
        inputs = [start + each[:-1] for each in replies]
        is_scored = torch.cat([torch.arange(len(each)) >= len(start) - 1 for each in inputs])
        logits, heat = model.read(inputs, is_scored.nonzero()[:, 0])
        targets = torch.tensor([[token] for each in replies for token in each])
        tokens = torch.cat([targets, logits.scatter(1, targets, -math.inf).topk(RIVALS).indices], 1)
        owners = torch.eye(len(replies)).repeat_interleave(torch.tensor(list(map(len, replies))), 0)
        found.append(Set(logits.gather(1, tokens), tokens, heat, owners))
    return found


OBJECTIVES = {
    "elbo": lambda fit: fit.mean(0),
    "best": lambda fit: fit.amax(0),
    "matching": lambda fit: fit[linear_sum_assignment(fit.detach(), maximize=True)],
    "mixture": lambda fit: fit.logsumexp(0),
}


def learn(objective: str, sets: list[Set], head: Tensor) -> Tensor:
    """sigma."""
    torch.manual_seed(0)
    paper, chance = BayesSettings(), random.Random(0)
    a, b = (torch.tensor(x, requires_grad=True) for x in (math.log(paper.alpha * head.abs().mean()), 0.0))
    optimiser, prior = torch.optim.Adam([a, b]), make_prior("mixture", paper.head_position, paper)
    rarity = torch.linspace(1 / len(head), 1, len(head)).log()
    for step in range(STEPS):
        own, sigma = chance.choice(sets), (a + b * rarity).exp()
        drawn = own.logits + own.heat * (sigma * torch.randn(DRAWS, len(head)))[:, own.tokens]
        loss = -OBJECTIVES[objective]((SHARPNESS * drawn).log_softmax(2)[..., 0] @ own.owners).mean()
        if objective == "elbo":
            loss = loss + (sigma**2 / (2 * prior.sigma**2) - sigma.log()).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = 0.04 * (1 - step / STEPS)
        optimiser.step()
    return sigma.detach()


def measure(model: Taught, sigma: Tensor, items: list[dict]) -> dict:
    torch.manual_seed(1)
    rows, spent = [], 0
    for first in range(0, len(items), AT_ONCE):
        asked = [each for each in items[first : first + AT_ONCE] for _ in range(SIBLINGS)]
        starts, replies = [model.start(each["question"]) for each in asked], [[] for _ in asked]
        columns, going = sigma * torch.randn(len(asked), len(sigma)), list(range(len(asked)))
        while going:
            sequences = [starts[at] + replies[at] for at in going]
            logits, heat = model.read(sequences, torch.tensor(list(map(len, sequences))).cumsum(0) - 1)
            for at, token in zip(going, (logits + heat * columns[going]).argmax(1).tolist(), strict=True):
                replies[at].append(token)
            going = [
                at
                for at in going
                if replies[at][-1] != model.tokenizer.eos_token_id and len(replies[at]) < OPENING
            ]
        spent += sum(len(each) - 1 for each in replies)
        rows += [
            {"context": [each["question"]], "response": text, "reference": each["answers"]}
            for each, text in zip(
                asked, model.tokenizer.batch_decode(replies, skip_special_tokens=True), strict=True
            )
        ]
    return scored(rows, "distinct_right", "accuracy") | {
        "tokens a set": spent / len(items),
        "1000 sigma": 1000 * float(sigma.median()),
    }


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("model", type=Path)
    flags.add_argument("--every", type=int, default=4, help="learn from every n-th set")
    options = flags.parse_args()
    taught, out = Taught(options.model), RESULTS.parent / "spread.json"
    sets_read, tried = read_sets(taught, account_folder(options.model) / "taught.jsonl", options.every), {}
    for name in OBJECTIVES:
        scales = learn(name, sets_read, taught.head)
        figures = measure(taught, scales, records(DATA / "many-answers" / "validation.jsonl")[::2])
        store(out, f"draws: validation, {name}", figures)
        tried[figures["distinct_right"], name] = scales
    winner = max(tried)
    store(
        out,
        f"draws: test, {winner[1]}",
        measure(taught, tried[winner], records(DATA / "many-answers" / "test.jsonl")),
    )
