import json
import shutil

import pytest
import tiny
import torch

import bodeb
from bodeb.engines.local.request import Request
from bodeb.engines.protocol import Continuation, Sampling
from bodeb.models.line import Line
from bodeb.replying.model import replier_of

BOTH = pytest.mark.parametrize("architecture", ["gpt2", "llama"])
CONTEXTS = [turns[: 1 + i % 3] for i, turns in enumerate(tiny.dialogues("test")[:9])] + [["a"]]
PROMPTS = {n: list(range(10 + n, 10 + 2 * n)) for n in (3, 30, 1, 11, 17)}


def finished(model, noise=1.0):
    """Each prompt's reply from the draw whose seed is the prompt's length, three at a time."""
    replier = replier_of(model)
    asked, noise_seed = (
        Continuation([], sampling=Sampling(noise=noise), batch_size=3),
        replier.card.noise_seed,
    )
    requests = [Request(asked, Line(ids, n, noise, 12, [], noise_seed), n) for n, ids in PROMPTS.items()]
    for request in requests:
        replier.engine.scheduler.submit(request)
    while replier.engine.scheduler.waiting or replier.engine.scheduler.running:
        replier.engine.scheduler.step()
    assert not any(request.error for request in requests)
    return [request.rows[0].tokens for request in requests]


def slow_greedy(stock, prompt, vocabulary):
    """No cache and no batch: the whole sequence again for every token."""
    reply = []
    while len(reply) < 12:
        logits = stock(torch.tensor([prompt + reply])).logits[0, -1]
        if not vocabulary.visible.cpu()[reply].any():
            logits[vocabulary.unfit_to_open.cpu()] = -torch.inf
        if int(logits.argmax()) in vocabulary.ends:
            break
        reply.append(int(logits.argmax()))
    return reply


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_batched_draws_match_ordinary_weights_decoded_one_at_a_time(trained, architecture):
    folder = trained(architecture)
    model = bodeb.load(folder)
    scheduler = replier_of(model).engine.scheduler
    vocabulary, draws = scheduler.sampler.vocabulary, scheduler.runner.draws.layers
    drawn, mean = finished(model), finished(model, noise=0)
    assert drawn != mean
    stock, noisy = tiny.plain(folder).requires_grad_(False), tiny.plain(folder).requires_grad_(False)
    head = noisy.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
    for (seed, prompt), from_draw, from_mean in zip(PROMPTS.items(), drawn, mean, strict=True):
        assert from_mean == slow_greedy(stock, prompt, vocabulary)
        noisy.load_state_dict(draws.dense_parameters(draws.signs([seed])[0]), strict=False)
        assert from_draw == slow_greedy(noisy, prompt, vocabulary)


@BOTH
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"paper": True},
        {"mean": True, "temperature": 0.9},
        {"top_k": 5, "min_p": 0.1},
        {"paper": True, "fixed_draw": 4},
        {"independent": True},
        {"variety": 0.8, "noise": 0.5, "candidates": 3},
    ],
)
def test_a_seed_gives_the_same_replies_in_any_batch_and_order(trained, architecture, settings):
    model = bodeb.load(trained(architecture))
    settings = {**settings, "max_new_tokens": 10}
    state = torch.random.get_rng_state()
    alone = model.replies(CONTEXTS, batch_size=1, seed=5, **settings)
    assert torch.equal(torch.random.get_rng_state(), state)
    torch.manual_seed(99)
    assert model.replies(CONTEXTS, batch_size=4, seed=5, **settings) == alone
    assert model.replies(CONTEXTS[::-1], seed=5, **settings) == alone[::-1]
    assert (model.replies(CONTEXTS, seed=6, **settings) == alone) == ("fixed_draw" in settings)


@BOTH
@pytest.mark.parametrize("settings", [{"paper": True}, {"fixed_draw": 1}, {}])
def test_the_faster_products_change_no_reply(trained, architecture, settings, monkeypatch, tmp_path):
    folder = bodeb.convert(trained(architecture), tmp_path, alpha=0.4)
    expected = bodeb.load(folder).replies(CONTEXTS, max_new_tokens=6, **settings)
    monkeypatch.setattr("bodeb.support.fast_linear._FEWEST_WEIGHTS", 0)
    assert bodeb.load(folder).replies(CONTEXTS, max_new_tokens=6, **settings) == expected


def test_the_noise_seed_is_stored_and_can_be_overridden(trained):
    model, card = bodeb.load(trained("gpt2")), json.loads((trained("gpt2") / "bodeb.json").read_text())
    usual = model.replies(CONTEXTS, max_new_tokens=8, paper=True)
    assert model.replies(CONTEXTS, max_new_tokens=8, paper=True, noise_seed=card["noise_seed"] + 1) != usual
    assert model.replies(CONTEXTS, max_new_tokens=8, paper=True, noise_seed=card["noise_seed"]) == usual


@BOTH
def test_streamed_pieces_add_up_to_the_reply(trained, architecture):
    """A random model writes broken UTF-8, which is the hard case."""
    model = bodeb.load(trained(architecture))
    streams = [list(model.stream(context, max_new_tokens=20, temperature=1)) for context in CONTEXTS]
    for context, pieces in zip(CONTEXTS, streams, strict=True):
        assert "".join(pieces) == model.reply(context, max_new_tokens=20, temperature=1)
    assert sum(len(pieces) > 1 for pieces in streams) > len(streams) / 2


def test_calls_may_overlap_and_a_dropped_stream_stops(trained):
    model = bodeb.load(trained("gpt2"))
    stream, dropped = model.stream("Hello"), model.stream("Dropped")
    first = next(stream)
    next(dropped)
    dropped.close()
    model.reply("Goodbye", max_new_tokens=2, paper=True, noise_seed=1)
    assert first + "".join(stream) == model.reply("Hello")
    assert not replier_of(model).engine.scheduler.running


@BOTH
@pytest.mark.parametrize(
    "context", [["Tell me more."] * 50, ["word " * 2000, "Yes?", "Well."], [""], ["a " * 80]]
)
def test_any_context_gets_a_reply(trained, architecture, context):
    assert bodeb.load(trained(architecture)).reply(context, max_new_tokens=500)


def test_a_model_that_wants_to_stop_at_once_still_says_something(tmp_path):
    stock = tiny.network("gpt2")
    stock.transformer.ln_f.bias.data.fill_(3)
    stock.lm_head.weight.data[0] = 5
    assert stock(torch.tensor([[9, 0]])).logits[0, -1].argmax() == 0
    stock.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    model = bodeb.load(tmp_path)
    assert all(model.replies(CONTEXTS))
    assert {len(tokens) for tokens in finished(model)} == {1}


def test_the_checkpoint_s_own_generation_settings_are_ignored(base, tmp_path):
    shutil.copytree(base("gpt2"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(
        '{"do_sample": true, "top_k": 2, "repetition_penalty": 5.0}'
    )
    ours, theirs = (
        bodeb.load(folder).replies(CONTEXTS, mean=True, temperature=1, max_new_tokens=8)
        for folder in (base("gpt2"), tmp_path)
    )
    assert ours == theirs
