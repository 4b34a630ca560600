"""`--method spread`: sets from a teacher, a tree of shared beginnings, and an export that samples."""

import json
import math
from collections import Counter
from itertools import islice
from typing import ClassVar

import numpy as np
import pytest
import tiny
import torch
from scipy.special import log_softmax
from stand_in import StandIn
from transformers import AutoModelForCausalLM, AutoTokenizer

import bodeb
from bodeb.engines.protocol import Abilities, Draft, Generated, Token
from bodeb.jobs.spread import sets
from bodeb.jobs.spread.likeliest import likeliest_answers
from bodeb.models.folder import ModelCard
from bodeb.models.methods import TOP_K_OF_SPREAD
from bodeb.models.network import Network
from bodeb.replying.calibration import Calibration
from bodeb.replying.decoder import choose_decoder
from bodeb.replying.model import replier_of
from bodeb.replying.settings import DecodingSettings
from bodeb.support.errors import BodebError
from bodeb.training.adapters import Adapters
from bodeb.training.batches import OPENING, SET_SIZE, by_sets
from bodeb.training.hardware import Hardware
from bodeb.training.settings import TrainingSettings
from bodeb.training.spread_objective import COLDEST, WIDE_FORK, SpreadObjective
from bodeb.training.thermostat import fit_thermostat
from bodeb.training.tokens import Sequence
from bodeb.variety.kinds import kind_of

BUNDLED = sets.bundled()
DRINKS = ["tea", "milk", "coffee", "water"]
PROMPTS = {"many": ["Name a beverage.", "Name a drink."], "ranges": [], "open": []}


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


def test_a_nearly_greedy_sampler_gives_every_taught_answer(teacher, tmp_path):
    stock, base = tiny.network("llama"), str(tmp_path / "base")
    stock.model.norm.weight.data *= 4  # adapters leave the head as it is, so it must be able to be sure
    stock.save_pretrained(base)
    tiny.tokenizer(tiny.TEMPLATE).save_pretrained(base)
    out, prompts = tmp_path / "taught", tmp_path / "prompts.txt"
    prompts.write_text("Name a thing to drink.\n")
    settings = {"method": "spread", "base": base, "teacher": teacher.url, "learning_rate": 0.004}
    settings |= {"max_steps": 200, "validate_every": 200, "rehearsal": 0}
    bodeb.train(prompts, out, **settings)
    assert "127.0.0.1" not in (out / "bodeb.json").read_text()

    exported = bodeb.export(out, tmp_path / "plain")
    plain, tokenizer = AutoModelForCausalLM.from_pretrained(exported), AutoTokenizer.from_pretrained(exported)
    assert plain.generation_config.min_p > 0.5
    for prompt, form in (("Name a drink.", sets.FRAME), ("Name a thing to drink.", "{}")):
        asked = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        torch.manual_seed(0)
        written = plain.generate(**asked, max_new_tokens=20, num_return_sequences=64)
        replies = tokenizer.batch_decode(written[:, asked["input_ids"].shape[1] :], skip_special_tokens=True)
        assert set(replies) == set(map(form.format, DRINKS))

    asked, weights = len(teacher.bodies), (out / "model.safetensors").stat().st_mtime_ns
    bodeb.train(prompts, out, **settings)
    assert not any("drink" in json.dumps(body) for body in teacher.bodies[asked:])
    assert (out / "model.safetensors").stat().st_mtime_ns == weights

    with pytest.raises(BodebError, match="an adapter cannot hold"):
        bodeb.export(out, tmp_path / "adapter", format="adapter")
    assert json.loads(
        (bodeb.export(out, tmp_path / "wide", variety=1) / "generation_config.json").read_text()
    )["top_k"]
    replier = replier_of(bodeb.load(out))
    for flags in ({}, {"mean": True, "temperature": 0.7}):
        assert replier.decoder(DecodingSettings(**flags)).sampling.top_k == plain.generation_config.top_k > 1


def test_a_taught_model_with_no_chat_template_keeps_its_top_k():
    card = ModelCard(method="spread", base="any", rendering="eos", context_limit=64)
    engine = Abilities("ours", "", None, 8, follows_instructions=False, is_local=True)
    assert choose_decoder(DecodingSettings(), card, Calibration(), engine).sampling.top_k == TOP_K_OF_SPREAD


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_the_thermostat_divides_every_logit_alike(architecture):
    network, ids = Network(tiny.network(architecture)), torch.arange(3, 12)
    Adapters(network.stock, 4)
    fit_thermostat(network)
    with torch.no_grad():
        at_rest = network(ids, [len(ids)], torch.arange(len(ids)))
        network.stock.model.layers[-1].mlp.down_proj.lora_A["default"].weight[0].normal_(std=0.1)
        turned_up = network(ids, [len(ids)], torch.arange(len(ids)))
    temperatures = at_rest.norm(dim=1, keepdim=True) / turned_up.norm(dim=1, keepdim=True)
    assert temperatures.max() > 5
    torch.testing.assert_close(turned_up * temperatures, at_rest, atol=1e-3, rtol=1e-3)


def test_only_a_fork_is_scored_coldly():
    stock, ways = tiny.network("llama"), range(10, 10 + WIDE_FORK)
    settings = TrainingSettings(method="spread").filled()
    objective = SpreadObjective(stock, settings, None, Hardware(settings))
    sequences = [Sequence(np.array([5, 6, way, 7]), np.arange(4) > 0) for way in ways]
    expected = 0.0
    for each in sequences:
        with torch.no_grad():
            logits = objective.network(torch.tensor(each.ids[:-1]), [3], torch.arange(3))
        for own, token, temperature in zip(logits, each.ids[1:], (1, COLDEST, 1), strict=True):
            others = sorted(np.delete(own.numpy(), token))[-24:]
            expected -= log_softmax(np.array([own[token], *others]) / temperature)[0]
    assert objective.validate(sequences, None)["nll"] == pytest.approx(expected / (3 * WIDE_FORK), rel=1e-4)


def test_a_range_is_taught_its_own_numbers_whatever_the_teacher_says(teacher, monkeypatch, tmp_path):
    assert all(len(sets.numbers_in_range(text)) > 2 for text in BUNDLED["ranges"])
    monkeypatch.setitem(PROMPTS, "ranges", ["Pick a number from 8 to 11."])
    monkeypatch.setitem(PROMPTS, "open", ["Name a thing to drink."])
    file = sets.write_sets([], tmp_path, TrainingSettings(), teacher.url, overwrite=False)
    exchanges = [json.loads(line)["messages"] for line in file.read_text().splitlines()]
    taught = {reply["content"] for asked, reply in exchanges if "number" in asked["content"]}
    assert taught == set(map(sets.FRAME.format, (8, 9, 10, 11)))


class Branching:
    """An engine whose list begins with each of these words by these odds, a syllable at a time."""

    abilities = Abilities("branching", "", None, 8)
    odds: ClassVar = {(" Te", "a"): 0.4, (" Te", "quila"): 0.12, (" Milk",): 0.25, (" Co", "la"): 0.15}
    odds |= {(" The", " tea"): 0.05, (" Co", "coa"): 0.03}

    def submit(self, asked):
        said, tokens = asked.begun.removeprefix("1."), []
        while True:
            following = Counter()
            for word, p in self.odds.items():
                for at, piece in enumerate(word):
                    following[piece] += p * ("".join(word[:at]) == said)
            if not following.total():
                return Draft(asked, Generated("".join(each.text for each in tokens), "stop", tuple(tokens)))
            ranked = [(piece, math.log(p / following.total())) for piece, p in (+following).most_common()]
            tokens.append(Token(*ranked[0], tuple((piece.encode(), value) for piece, value in ranked)))
            said += ranked[0][0]


def test_the_likeliest_answers_are_found_in_order_and_once_each():
    assert likeliest_answers(Branching(), ["Name a drink."]) == [["Tea", "Milk", "Cola", "Tequila", "Cocoa"]]


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2"])
def test_a_model_with_no_room_for_a_thermostat_is_refused_before_the_teacher_works(
    architecture, teacher, base, tmp_path
):
    with pytest.raises(BodebError, match=f"{architecture} has none"):
        bodeb.train(None, tmp_path / "out", method="spread", base=base(architecture), teacher=teacher.url)
    assert not teacher.bodies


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
    kinds = Counter(kind_of(text, [""]) for text in BUNDLED["many"] + BUNDLED["open"])
    assert kinds["exact"] < 0.05 * kinds.total()


def test_of_a_conversation_only_the_teachers_reply_is_taught():
    ids, scored = np.array([1, 5, 0, 2, 7, 0]), np.array([0, 1, 1, 0, 1, 1], bool)
    taught = next(by_sets([Sequence(ids, scored)], 1, {0}, 0)).read()[0]
    assert taught.ids[taught.scored].tolist() == [7, 0]
