"""What is read again, what is shared, and what happens when memory or a request fails."""

import random

import pytest
import tiny
import torch

import bodeb
from bodeb.engines.local.cache import BLOCK
from bodeb.engines.protocol import Sampling
from bodeb.replying.decoder import Decoder
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt
from bodeb.replying.settings import DecodingSettings

TURNS = [turn for turns in tiny.dialogues() for turn in turns]
PERSONA = " ".join(TURNS[-8:])
GREEDY = DecodingSettings(mean=True, max_new_tokens=6)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    base = tiny.save(tmp_path_factory.mktemp("roomy"), "llama", max_position_embeddings=4608)
    return bodeb.convert(base, tmp_path_factory.mktemp("converted"), alpha=0.4)


def watched(folder, **loading):
    """The model's replier, and a list that gains the number of tokens in each pass."""
    replier, passes = replier_of(bodeb.load(folder, **loading)), []
    embedding = replier.engine.scheduler.runner.network.stock.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, given: passes.append(given[0].numel()))
    return replier, passes


def texts(replier, prompts, settings=GREEDY, decoder=None):
    return [reply.text for reply in replier.generate(prompts, settings, decoder)]


def test_a_chat_of_4000_tokens_matches_transformers_and_its_next_turn_reads_only_what_is_new(roomy):
    replier, passes = watched(roomy)
    count = next(
        n for n in range(101, 999, 10) if len(replier.engine.encode(Prompt(TURNS[:n], PERSONA)).ids) > 4000
    )
    prompt = Prompt(TURNS[:count], PERSONA)
    ids = replier.engine.encode(prompt).ids
    stock = tiny.plain(roomy)
    stock.set_attn_implementation("sdpa")
    expected = stock.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)[0, len(ids) :].tolist()
    assert texts(replier, [prompt]) == [replier.engine.renderer.decode(expected).strip()]
    assert max(passes) <= replier.engine.scheduler.runner.piece

    passes.clear()
    (reply,) = replier.generate([Prompt(TURNS[: count + 2], PERSONA)], GREEDY)
    assert passes[0] < reply.prompt_tokens - len(ids) + BLOCK


@pytest.mark.parametrize(
    "settings", [{}, {"paper": True}, {"paper": True, "fixed_draw": 2}, {"mean": True, "top_k": 9}]
)
def test_a_seed_gives_the_same_reply_cold_warm_and_under_load(roomy, settings):
    settings, chance = DecodingSettings(max_new_tokens=8, **settings), random.Random(0)
    prompts = [Prompt(TURNS[: chance.randrange(1, 12)], PERSONA, range(2)) for _ in range(5)]
    cold = [text for prompt in prompts for text in texts(watched(roomy)[0], [prompt], settings)]
    replier, _ = watched(roomy, cache_memory=0.0006)  # too small for them all, so blocks are overwritten
    replier.engine.scheduler.runner.piece = 50
    assert [text for prompt in prompts for text in texts(replier, [prompt], settings)] == cold
    neighbour = replier.submit(
        Prompt(TURNS[:3], PERSONA), DecodingSettings(paper=True, noise=3, max_new_tokens=3)
    )
    assert texts(replier, prompts, settings) == cold
    replier.cancel(neighbour)


def test_prompts_that_arrive_together_read_their_shared_opening_once(roomy):
    replier, passes = watched(roomy)
    prompts = [Prompt([turn], PERSONA) for turn in TURNS[:6]]
    ids = [replier.engine.encode(prompt).ids for prompt in prompts]
    shared = (
        next(at for at, same in enumerate(zip(*ids, strict=False)) if len(set(same)) > 1) // BLOCK * BLOCK
    )
    assert texts(replier, prompts) == [texts(watched(roomy)[0], [prompt])[0] for prompt in prompts]
    assert shared >= 2 * BLOCK
    assert sum(passes) <= sum(map(len, ids)) - 5 * shared + 6 * 5


def test_siblings_at_the_mean_read_their_prompt_once_and_draws_each_read_it(roomy):
    replier, passes = watched(roomy)
    prompt = Prompt(TURNS[:1], PERSONA, range(8))
    length = len(replier.engine.encode(prompt).ids)
    sampling = DecodingSettings(mean=True, temperature=1, max_new_tokens=6, confidence=False)
    assert len(set(texts(replier, [prompt], sampling))) == 8
    assert sum(passes) <= length + 8 * 5
    passes.clear()
    texts(replier, [prompt], DecodingSettings(paper=True, max_new_tokens=1, confidence=False))
    assert sum(passes) == 8 * length


def test_64_long_requests_queue_under_a_memory_cap_and_all_finish(roomy):
    prompts = [Prompt([f"{n} " + " ".join(TURNS[n : n + 12])]) for n in range(64)]
    expected = texts(watched(roomy)[0], prompts)
    replier, _ = watched(roomy, cache_memory=0.0005)
    tickets, most = [replier.submit(prompt, GREEDY) for prompt in prompts], 0
    while replier.tickets:
        replier.step()
        most = max(most, len(replier.engine.scheduler.running))
    assert [ticket.replies[0].text for ticket in tickets] == expected
    assert 1 < most < 16
    assert replier.engine.scheduler.runner.cache.store.nbytes < 0.0005e9 * 1.02


def test_a_request_that_can_never_fit_is_refused(roomy):
    with pytest.raises(bodeb.BodebError, match="Raise --cache-memory"):
        bodeb.load(roomy, cache_memory=0.0001).reply(TURNS[:99])


def test_a_short_request_does_not_wait_for_a_long_prompt(roomy):
    replier, _ = watched(roomy)
    replier.engine.scheduler.runner.piece = 64
    long = replier.submit(Prompt(TURNS[:99], draws=range(16)), GREEDY)
    replier.step()
    assert texts(replier, [Prompt(["Hello."])])
    assert not any(row.tokens for row in replier.engine.scheduler.running)
    assert not long.finished
    replier.cancel(long)


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_a_request_that_fails_fails_alone(trained, architecture):
    replier, _ = watched(trained(architecture))
    settings, prompts = DecodingSettings(paper=True, max_new_tokens=9), [Prompt([turn]) for turn in TURNS[:3]]
    expected, fatal = texts(replier, prompts, settings), replier.engine.renderer.encode("~")[0]

    def full(_, given):
        if given[0].numel() > 1 and fatal in given[0]:
            raise torch.OutOfMemoryError

    replier.engine.scheduler.runner.network.stock.get_input_embeddings().register_forward_pre_hook(full)
    tickets = [replier.submit(prompt, settings) for prompt in prompts]
    replier.step()
    with pytest.raises(bodeb.BodebError, match="out of memory"):
        texts(replier, [Prompt(["~"])], settings)
    while replier.tickets:
        replier.step()
    assert [ticket.replies[0].text for ticket in tickets] == expected


def test_a_draw_that_overflows_leaves_nothing_in_the_blocks(roomy):
    replier, _ = watched(roomy)
    expected = texts(watched(roomy)[0], [Prompt(["Hello."])])
    texts(
        replier,
        [Prompt(TURNS[:5])],
        DecodingSettings(max_new_tokens=2),
        Decoder("paper", Sampling(noise=1e38)),
    )
    assert replier.engine.scheduler.runner.cache.store[:, 1:4].isnan().any()
    assert texts(replier, [Prompt(["Hello."])]) == expected


def test_a_chat_past_its_window_keeps_its_persona_and_most_turns_keep_the_cache(roomy):
    replier, passes = watched(roomy, context_limit=1024)
    opening, reread = replier.engine.encode(Prompt(["a"], PERSONA)).ids[:-12], []
    for count in range(61, 101, 2):
        prompt = Prompt(TURNS[:count], PERSONA, in_chat=True, most_tokens=6)
        ids = replier.engine.encode(prompt).ids
        assert ids[: len(opening)] == opening
        assert 640 < len(ids) <= 1018
        passes.clear()
        texts(replier, [prompt])
        reread.append(passes[0] > 200)
    assert 1 < sum(reread) <= len(reread) / 2


def test_blocks_are_shared_within_a_tenant_and_the_operators_persona_among_all(roomy, tmp_path):
    replier, passes = watched(bodeb.convert(roomy, tmp_path, system=PERSONA))
    secret = " ".join(TURNS[:9])

    def read(tenant, system=None):
        passes.clear()
        (reply,) = replier.generate([Prompt([secret], system, tenant=tenant)], GREEDY)
        return passes[0], reply.prompt_tokens

    persona = len(replier.engine.renderer.encode(f"system\n{PERSONA}")) + 3  # with its markup
    cold, whole = read("ann")
    assert cold == whole > persona + 4 * BLOCK
    assert read("ann")[0] <= BLOCK
    assert read("bob")[0] == whole - persona // BLOCK * BLOCK

    # A client's own system prompt is as private as its messages.
    own = f"Be brief. {PERSONA}"
    cold, whole = read("ann", own)
    assert read("bob", own)[0] == cold == whole
    assert read("bob", own)[0] <= BLOCK


def test_two_tenants_who_ask_at_once_are_each_read(roomy):
    replier, passes = watched(roomy)
    prompts = [Prompt(TURNS[:5], tenant=tenant) for tenant in ("ann", "bob", "ann")]
    one, *_ = replier.generate(prompts, DecodingSettings(mean=True, max_new_tokens=1))
    assert sum(passes) == 2 * one.prompt_tokens


def test_the_limit_is_the_folder_s_or_the_flag_s_and_never_past_the_window(roomy, trained):
    assert replier_of(bodeb.load(roomy)).engine.window == 4608
    assert replier_of(bodeb.load(trained("gpt2"), context_limit=50)).engine.window == 50
    with pytest.raises(bodeb.BodebError, match="more than the model's 128 positions"):
        bodeb.load(trained("gpt2"), context_limit=129)
