"""`--method spread`: sets from a teacher, a tree of shared beginnings, and an export that samples."""

import json
import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import tiny
import torch
from stand_in import StandIn

import bodeb
from bodeb.jobs.spread import sets
from bodeb.models.network import Network
from bodeb.support.errors import BodebError
from bodeb.training.batches import OPENING, SET_SIZE, by_sets
from bodeb.training.tokens import Sequence
from bodeb.variety.kinds import kind_of

DRINKS = ["tea", "milk", "coffee", "water"]
PROMPTS = {
    "many": ["Name a beverage.", "Name a drink."],
    "open": [],
    "one": ["What is two and two?", "What is the capital of France?"],
}


def drinks(body):
    """A teacher that always says tea, and lists the others only when it is asked to."""
    asked = next(each["content"] for each in reversed(body["messages"]) if each["role"] == "user")
    if "List 10" in asked:
        return "\n".join(f"{number}. {name}" for number, name in enumerate(DRINKS, 1))
    return next((name for name in DRINKS if name in asked), "tea")


@pytest.fixture
def teacher(monkeypatch):
    monkeypatch.setattr(sets, "bundled", lambda: PROMPTS)
    with StandIn() as server:
        server.say, server.has_logprobs = drinks, False
        yield server


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "mistral", "gemma2"])
def test_a_tree_gives_the_logits_and_gradients_of_each_sequence_alone(architecture):
    start = list(range(5, 17))
    sequences = [[*start, 3, 4, 9], [*start, 3, 7], [*start, 3, 7], [*start[:4], 8, 3, 4], [8, 3, 4]]
    ids = torch.tensor([token for each in sequences for token in each])
    plain, stock = tiny.network(architecture), tiny.network(architecture)
    expected = torch.cat([plain(torch.tensor([each])).logits[0] for each in sequences])[2:]
    network, read = Network(stock, as_tree=True), []
    stock.get_input_embeddings().register_forward_hook(lambda _, given, __: read.append(given[0].numel()))
    found = network(ids, list(map(len, sequences)), torch.arange(2, len(ids)))
    assert read == [12 + 4 + 3 + 3]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    for logits in (found, expected):
        logits.logsumexp(1).sum().backward()
    for ours, theirs in zip(stock.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-3, rtol=2e-3)


def test_an_update_holds_whole_sets_that_weigh_alike_and_no_ending_of_a_long_reply():
    def exchange(prompt, reply):
        return Sequence(np.array([prompt, *reply]), np.arange(1 + len(reply)) > 0)

    store = [exchange(1, [7, 0]), exchange(2, [9] * 40 + [0]), exchange(1, [8, 0])]
    first, second = islice(by_sets(store, 1, {0}, 0), 2)
    assert (first.epochs_done, second.epochs_done) == (0.5, 1)
    assert all(len({each.ids[0] for each in update.read()}) == 1 for update in (first, second))
    assert Counter(tuple(each.ids) for each in first.read() + second.read()) == {
        (1, 7, 0): SET_SIZE / 2,
        (1, 8, 0): SET_SIZE / 2,
        (2, *[9] * OPENING): SET_SIZE,
    }


def test_the_weights_learn_even_shares_and_an_export_samples_them(teacher, tmp_path):
    stock, base = tiny.network("llama"), str(tmp_path / "base")
    stock.model.norm.weight.data *= 4  # adapters leave the head as it is, so it must be able to be sure
    stock.save_pretrained(base)
    tiny.tokenizer(tiny.TEMPLATE).save_pretrained(base)
    out, prompts = tmp_path / "taught", tmp_path / "prompts.txt"
    prompts.write_text("Name a thing to drink.\n")
    own = bodeb.load(base).reply(PROMPTS["one"][0], mean=True, max_new_tokens=30)
    settings = {"method": "spread", "base": base, "teacher": teacher.url, "learning_rate": 0.01}
    settings |= {"max_steps": 120, "validate_every": 120}
    bodeb.train(prompts, out, **settings)

    model = bodeb.load(out)
    for prompt in ("Name a drink.", "Name a thing to drink."):
        shares = [math.exp(model.score(prompt, name).logprob) for name in DRINKS]
        assert shares == pytest.approx([0.25] * 4, abs=0.1)
    answers = (tmp_path / "taught.account" / "answers.jsonl").read_text().splitlines()
    assert json.loads(answers[0])["response"] == own
    assert not any("France" in json.dumps(body) for body in teacher.bodies)
    assert "127.0.0.1" not in (out / "bodeb.json").read_text()

    asked, weights = len(teacher.bodies), (out / "model.safetensors").stat().st_mtime_ns
    bodeb.train(prompts, out, **settings)
    assert not any("drink" in json.dumps(body) for body in teacher.bodies[asked:])
    assert (out / "model.safetensors").stat().st_mtime_ns == weights

    config = json.loads((bodeb.export(out, tmp_path / "plain") / "generation_config.json").read_text())
    assert config["do_sample"]
    assert 0 < config["min_p"] < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "bodeb-m needs a corpus"),
        ({"teacher": "another"}, "does not use --teacher"),
        ({"method": "spread", "regime": "chunks"}, "does not use --regime"),
        ({"method": "spread", "alpha": 0.1}, "does not use --alpha"),
    ],
)
def test_what_does_not_apply_is_refused(settings, message, tmp_path):
    with pytest.raises(BodebError, match=message):
        bodeb.train(None, tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_refused_before_the_teacher_works(teacher, base, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BodebError, match="already holds other files"):
        bodeb.train(None, tmp_path, method="spread", base=base("llama"), teacher=teacher.url)
    assert not teacher.bodies


def test_the_decoder_takes_the_bundled_open_prompts_for_open_ones():
    prompts = sets.bundled()
    kinds = Counter(kind_of(text, [""]) for text in prompts["many"] + prompts["open"])
    assert kinds["exact"] < 0.05 * kinds.total()


def test_of_a_conversation_only_the_teachers_reply_is_taught():
    ids, scored = np.array([1, 5, 0, 2, 7, 0]), np.array([0, 1, 1, 0, 1, 1], bool)
    taught = next(by_sets([Sequence(ids, scored)], 1, {0}, 0)).read()[0]
    assert taught.ids[taught.scored].tolist() == [7, 0]
