"""Logits processors, messages and likelihoods in Python, against stock transformers."""

import json
import math

import pytest
import tiny
import torch
import transformers
from transformers import AutoTokenizer

import bodeb
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt

QUESTIONS = ["Hi!", "What shall we cook tonight, then?", "Is it far to the station?", "Oh!"]
GREEDY = {"mean": True, "max_new_tokens": 10}


def stock_and_tokenizer(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tiny.EOS
    return tiny.plain(folder), tokenizer


@pytest.mark.parametrize(
    "processor",
    [
        transformers.RepetitionPenaltyLogitsProcessor(3.0),
        transformers.NoRepeatNGramLogitsProcessor(1),
        transformers.SuppressTokensLogitsProcessor(range(150, 400)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_batch_with_a_processor_replies_as_transformers_does_alone(base, processor):
    model, (stock, tokenizer) = bodeb.load(base("gpt2")), stock_and_tokenizer(base("gpt2"))
    unfit = replier_of(model).engine.scheduler.sampler.vocabulary.unfit_to_open.nonzero().flatten().tolist()
    expected = []
    for question in QUESTIONS:
        ids = tokenizer(question + tiny.EOS, return_tensors="pt").input_ids
        written = stock.generate(
            ids, logits_processor=[processor], max_new_tokens=10, begin_suppress_tokens=unfit
        )
        expected.append(tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True).strip())
    assert model.replies(QUESTIONS, logits_processor=[processor], **GREEDY) == expected
    assert model.replies(QUESTIONS, **GREEDY) != expected


@pytest.mark.parametrize("decoding", [{"mean": True, "temperature": 1}, {"paper": True}])
def test_a_processor_sees_independent_siblings_at_once(trained, decoding):
    model, sizes = bodeb.load(trained("llama")), []
    allowed = replier_of(model).engine.renderer.encode("7")

    def sevens(ids, scores):
        sizes.append(len(ids))
        return scores.index_fill(1, torch.tensor(allowed), torch.inf)

    siblings = model.answers("Hi!", 3, logits_processor=sevens, max_new_tokens=4, logprobs=True, **decoding)
    assert [each.text for each in siblings] == ["7777"] * 3
    assert sizes == [3] * 4
    assert siblings[0].tokens[0].logprob < -1  # the model's own


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_the_varied_decoder_obeys_a_processor_in_every_sibling(base, architecture):
    model = bodeb.load(base(architecture))
    digits = torch.tensor([replier_of(model).engine.renderer.encode(digit)[0] for digit in "0123456789"])

    def only_digits(ids, scores):
        return torch.full_like(scores, -torch.inf).index_fill(1, digits, 0)

    siblings = model.answers("Name a number.", 3, logits_processor=only_digits, max_new_tokens=4)
    assert all(each.text.isdigit() for each in siblings)


def test_a_repeat_penalty_is_transformers_and_llama_cpps_factor(base):
    model, theirs = bodeb.load(base("gpt2")), transformers.RepetitionPenaltyLogitsProcessor(3.0)
    ours = model.replies(QUESTIONS, repeat_penalty=3, **GREEDY)
    assert (
        ours
        == model.replies(QUESTIONS, logits_processor=theirs, **GREEDY)
        != model.replies(QUESTIONS, **GREEDY)
    )


def test_a_processor_may_end_a_reply_at_once(base):
    def end(ids, scores):
        return scores.masked_fill(torch.arange(scores.shape[1]) != 2, -torch.inf)

    assert bodeb.load(base("llama")).reply("Hi!", logits_processor=[end], variety=0.5) == ""


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"logits_processor": [lambda ids, scores: None]}, "must return scores of shape"),
        ({"logits_processor": [lambda ids, scores: scores * torch.nan]}, "NaN"),
        ({"logits_processor": [lambda ids, scores: scores - torch.inf]}, "barred every token"),
        ({"logits_processor": [3]}, "callable"),
        ({"logits_processors": []}, "Did you mean logits_processor"),
        ({"logprobs": True}, "answers"),
        ({"top_logprobs": 2}, "logprobs=True"),
    ],
)
def test_faulty_settings_are_named(base, settings, expected):
    with pytest.raises(bodeb.BodebError, match=expected):
        bodeb.load(base("gpt2")).reply("Hi!", **settings)


def test_a_file_is_never_resumed_with_other_code_or_stops(base, sample, tmp_path):
    def write(**settings):
        out = bodeb.generate(base("gpt2"), sample, tmp_path / "r.jsonl", limit=3, **GREEDY, **settings)
        return [json.loads(line) for line in out.read_text().splitlines()]

    plain = write()
    reverse = {"logits_processor": [lambda ids, scores: -scores]}
    for other in (reverse, {"stop": "e"}):
        with pytest.raises(bodeb.BodebError, match="overwrite"):
            write(**other)
    assert [row["response"] for row in write(stop="e", overwrite=True)] == [
        row["response"].partition("e")[0] for row in plain
    ]
    for row in write(**reverse, logprobs=True, top_logprobs=2, overwrite=True):
        assert row["logprob"] == pytest.approx(sum(token["logprob"] for token in row["logprobs"]))
        assert all(token["logprob"] < token["top_logprobs"][1][1] for token in row["logprobs"])
    with pytest.raises(bodeb.BodebError, match="overwrite"):
        write()


def messages(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def test_messages_are_turns(base):
    model = bodeb.load(base("llama"))
    chat = messages(("system", "Be kind."), ("user", "a"), ("user", "b"), ("assistant", "c"), ("user", "d"))
    whole = model.reply(["a\nb", "c", "d"], system="Be kind.", **GREEDY)
    assert model.reply(chat, **GREEDY) == "".join(model.stream(chat, **GREEDY)) == whole
    assert model.reply(chat, stop=whole[3:5], **GREEDY) == whole.partition(whole[3:5])[0]
    for faulty in (messages(("user", 3)), messages(("narrator", "x")), [chat[1], "text"], [], None):
        with pytest.raises(bodeb.BodebError):
            model.reply(faulty)
    with pytest.raises(bodeb.BodebError, match="not both"):
        model.reply(chat, system="Be brief.")
    with pytest.raises(bodeb.BodebError, match="call `reply`"):
        model.replies(chat)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "lfm2"])
def test_a_score_is_the_stock_loss_and_perplexity_pools_them(base, trained, architecture):
    folder = trained("gpt2") if architecture == "gpt2" else base(architecture)
    model, (stock, tokenizer) = bodeb.load(folder), stock_and_tokenizer(folder)
    prompt = replier_of(model).engine.encode(Prompt(["Tea?"])).ids
    reply = tokenizer("Yes, please." + (tiny.END if architecture == "llama" else tiny.EOS)).input_ids
    loss = stock(torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])).loss
    found = model.score("Tea?", "Yes, please.")
    assert found.logprob == pytest.approx(-loss.item() * len(reply), rel=1e-4)
    assert found.perplexity == pytest.approx(loss.exp().item(), rel=1e-3)
    assert "".join(token.text for token in found.tokens) == "Yes, please."

    chats = [["Tea?", "Yes, please.", "Milk?"], ["Rain?", "Not today.", "Good.", "It is."]]
    each = [model.score(chat[:at], chat[at]) for chat in chats for at in range(1, len(chat))]
    pooled = math.exp(-sum(one.logprob for one in each) / sum(len(one.tokens) for one in each))
    for limit in (None, 99):
        assert model.perplexity({"test": chats}, limit=limit) == pytest.approx(pooled, rel=1e-3)


def test_a_baseline_scores_its_own_reply_as_it_wrote_it(sample, tmp_path):
    model = bodeb.load(bodeb.train(sample, tmp_path, method="hred", max_steps=2))
    (written,) = model.answers("Hi!", logprobs=True, top_logprobs=99, mean=True, max_new_tokens=1)
    word, logprob = next(each for each in written.tokens[0].top_logprobs if each[0] == " the")
    assert model.score("Hi!", word).tokens[0].logprob == pytest.approx(logprob, abs=1e-4)
    assert model.score("Hi!", "Zygote").logprob == -math.inf
    assert 1 < model.perplexity(sample, limit=3) < math.inf
