import json
import shutil
from dataclasses import replace

import pytest
import tiny
import torch

import bodeb
from bodeb.engine.causal import CausalModel
from bodeb.engine.decoder import choose_decoder
from bodeb.engine.rows import Request
from bodeb.engine.settings import DecodingSettings

BOTH = pytest.mark.parametrize("architecture", ["gpt2", "llama"])
CONTEXTS = [turns[: 1 + i % 3] for i, turns in enumerate(tiny.dialogues("test")[:9])] + [["a"]]
REQUESTS = [Request(list(range(10 + n, 10 + 2 * n)), n, n, 12) for n in (3, 30, 1, 11, 17)]


def finished(model, slots, requests=REQUESTS, **given):
    settings = DecodingSettings(max_new_tokens=12, paper=True, **given)
    decoder = choose_decoder(settings, model._card)
    batch, outputs = model._parts.engine.open(settings, slots, decoder), []
    for request in requests:
        batch.submit(replace(request, decoder=decoder, draw_seed=settings.fixed_draw or request.draw_seed))
    while batch.waiting or batch.running:
        outputs += batch.step()
    return [tokens for _, tokens in sorted((o.number, o.tokens) for o in outputs if o.finish_reason)]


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
    engine = model._parts.engine
    drawn, mean = finished(model, 3), finished(model, 3, mean=True)
    assert drawn != mean
    for request, from_draw, from_mean in zip(REQUESTS, drawn, mean, strict=True):
        stock = tiny.plain(folder).requires_grad_(False)
        assert from_mean == slow_greedy(stock, request.prompt, engine.vocabulary)
        head = stock.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
        stock.load_state_dict(
            engine.speaker.draws.dense_parameters(engine.speaker.draws.signs([request.draw_seed])[0]),
            strict=False,
        )
        assert from_draw == slow_greedy(stock, request.prompt, engine.vocabulary)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2"])
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 1.5, "top_p": 0.9}, {"fixed_draw": 1}, {"mean": True}]
)
def test_the_gpu_runner_matches_the_cpu_s(trained, architecture, settings, monkeypatch):
    """In real graphs where there is a GPU. The long prompts make the cache grow while rows are running."""
    requests = [*REQUESTS, Request(list(range(20, 136)), 0, 0, 12), *REQUESTS]
    expected = finished(bodeb.load(trained(architecture), device="cpu"), 3, requests, **settings)
    monkeypatch.setattr(CausalModel, "runs_in_graphs", True)
    monkeypatch.setattr("bodeb.engine.graphed._SHORTEST_SPAN", 16)
    assert finished(bodeb.load(trained(architecture)), 3, requests, **settings) == expected


@BOTH
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"paper": True},
        {"temperature": 0.9},
        {"top_k": 5, "min_p": 0.1},
        {"fixed_draw": 4},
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
    assert model.replies(CONTEXTS, max_new_tokens=8, noise_seed=card["noise_seed"] + 1) != usual
    assert model.replies(CONTEXTS, max_new_tokens=8, noise_seed=card["noise_seed"]) == usual


@BOTH
@pytest.mark.parametrize("in_bursts", [False, True])
def test_streamed_pieces_add_up_to_the_reply(trained, architecture, in_bursts, monkeypatch):
    """A random model writes broken UTF-8, which is the hard case."""
    if in_bursts:
        monkeypatch.setattr(CausalModel, "runs_in_graphs", True)
    model = bodeb.load(trained(architecture))
    streams = [list(model.stream(context, max_new_tokens=20, temperature=1)) for context in CONTEXTS]
    for context, pieces in zip(CONTEXTS, streams, strict=True):
        assert "".join(pieces) == model.reply(context, max_new_tokens=20, temperature=1)
    # A GPU reports several tokens at a time, so a short reply may come whole.
    assert sum(len(pieces) > 1 for pieces in streams) > len(streams) / 2


def test_a_stream_that_another_call_overtook_says_so(trained):
    model = bodeb.load(trained("gpt2"))
    stream = model.stream("Hello")
    next(stream)
    model.reply("Goodbye", max_new_tokens=2)
    with pytest.raises(bodeb.BodebError, match="one call at a time"):
        list(stream)


@BOTH
@pytest.mark.parametrize("context", [["Tell me more."] * 50, ["word " * 2000], [""], ["a " * 124]])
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
    assert {len(tokens) for tokens in finished(model, 3)} == {1}


def test_the_checkpoint_s_own_generation_settings_are_ignored(base, tmp_path):
    shutil.copytree(base("gpt2"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(
        '{"do_sample": true, "top_k": 2, "repetition_penalty": 5.0}'
    )
    ours, theirs = (
        bodeb.load(folder).replies(CONTEXTS, temperature=1, max_new_tokens=8)
        for folder in (base("gpt2"), tmp_path)
    )
    assert ours == theirs
