import math
import random

import pytest
import tiny
import torch

import bodeb
from bodeb.engines.local.guidance import Phrases, guided
from bodeb.engines.local.scheduler import Scheduler
from bodeb.engines.protocol import Sampling
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt

CONTEXTS = [turns[: 1 + i % 3] for i, turns in enumerate(tiny.dialogues("test")[:5])]


def slow_repeats(prompt, reply):
    """Every place, and every length of phrase that the reply ends with."""
    ids, sizes = prompt + reply, {}
    for place in range(len(ids) - 1):
        for length in range(1, min(6, len(reply), place + 1) + 1):
            size = length - (place < len(prompt))
            if ids[place + 1 - length : place + 1] == reply[-length:] and size and ids[place + 1] != 0:
                sizes[ids[place + 1]] = max(sizes.get(ids[place + 1], 0), size)
    return sizes


def test_repeats_match_a_search_of_every_phrase():
    chance = random.Random(0)
    for _ in range(50):
        prompt, reply = chance.choices(range(4), k=chance.randint(1, 20)), []
        repeats = Phrases(prompt, frozenset({0}))
        for token in chance.choices(range(1, 4), k=15):
            assert repeats.sizes() == slow_repeats(prompt, reply)
            repeats.append(token)
            reply.append(token)


def test_contrast_shares_out_the_odds_of_going_on_and_leaves_those_of_ending():
    p = torch.tensor([[0.2, 0.4, 0.39, 0.01], [0.97, 0.01, 0.01, 0.01]])
    q = torch.tensor([[0.1, 0.8, 0.0999, 0.0001]] * 2)
    found = guided(p.log(), q.log(), [{}, {}], torch.tensor([0]), Sampling(contrast=1.0)).exp()
    odds = torch.tensor([0.4 / 0.8, 0.39 / 0.0999])
    expected = torch.tensor([[0.2, *(0.8 * odds / odds.sum()), 0], [0.97, 0, 0, 0]])
    torch.testing.assert_close(found, expected)


def log_probabilities(stock, ids):
    return stock(torch.tensor([ids])).logits[0, -1].log_softmax(0).tolist()


def slow_guided(stock, prompt, bare, vocabulary):
    """Greedy at contrast 0.7, phrase penalty 1.5 and length bonus -2, in plain Python with no cache."""
    reply = []
    while len(reply) < 8:
        p, q = (log_probabilities(stock, start + reply) for start in (prompt, bare))
        for token, size in slow_repeats(prompt, reply).items():
            p[token] -= 1.5 * size * (token not in vocabulary.ends)
        silent = not vocabulary.visible.cpu()[reply].any()
        allowed = [t for t, unfit in enumerate(vocabulary.unfit_to_open.tolist()) if not (silent and unfit)]
        odds = {t: math.exp(p[t] + 2 * (t in vocabulary.ends)) for t in allowed}
        plausible = [t for t in allowed if odds[t] >= 0.1 * max(odds.values())]
        going_on = sum(odds[t] for t in allowed if t not in vocabulary.ends)
        weights = {t: odds[t] / math.exp(0.7 * q[t]) for t in plausible if t not in vocabulary.ends}
        token = max(
            plausible,
            key=lambda t: going_on * weights[t] / sum(weights.values()) if t in weights else odds[t],
        )
        if token in vocabulary.ends:
            break
        reply.append(token)
    return reply


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "lfm2"])
def test_guided_replies_match_the_formula_applied_one_token_at_a_time(trained, architecture):
    model, stock = bodeb.load(trained(architecture)), tiny.plain(trained(architecture))
    replier, settings = replier_of(model), {"mean": True, "max_new_tokens": 8}
    found = model.replies(
        CONTEXTS, contrast=0.7, phrase_penalty=1.5, length_bonus=-2, batch_size=3, **settings
    )
    vocabulary = replier.engine.scheduler.sampler.vocabulary
    slow = [
        slow_guided(stock, *replier.engine.encode(Prompt(turns, most_tokens=8))[:2], vocabulary)
        for turns in CONTEXTS
    ]
    assert found == [replier.engine.renderer.decode(ids).strip() for ids in slow]
    assert found != model.replies(CONTEXTS, **settings)


def test_the_candidate_that_its_context_explains_best_wins(trained, monkeypatch):
    contests, winner = [], Scheduler._winner
    monkeypatch.setattr(
        Scheduler, "_winner", lambda self, rows: contests.append(rows[:]) or winner(self, rows)
    )
    model, stock = bodeb.load(trained("gpt2")), tiny.plain(trained("gpt2"))
    replies = [
        model.reply(turns, mean=True, temperature=1, candidates=5, max_new_tokens=5) for turns in CONTEXTS
    ]

    def merit(row):
        tokens = row.line.tokens
        p, q = (
            sum(log_probabilities(stock, start + tokens[:at])[token] for at, token in enumerate(tokens))
            for start in (row.line.prompt, [0])
        )
        return (p - q) / math.sqrt(6) + p / 6

    whole = [
        (reply, c)
        for reply, c in zip(replies, contests, strict=True)
        if {row.finish_reason for row in c} == {"length"}
    ]
    assert len(whole) > 2
    for reply, contest in whole:
        assert len({tuple(row.line.tokens) for row in contest}) == 5
        assert reply == replier_of(model).engine.renderer.decode(max(contest, key=merit).line.tokens).strip()
