"""Each family, with a template in the shape of its own: it trains, replies as the stock model, exports and reloads."""

import json

import forks
import pytest
import tiny
import torch
from safetensors.torch import load_file
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

import bodeb
from bodeb.corpus import open_corpus
from bodeb.models.rendering import Conversation, Renderer
from bodeb.replying.model import replier_of
from bodeb.training.tokens import conversations_of

_TURN = "<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n"
_EMPTY_THOUGHT = "<think>\n\n</think>\n\n"


def template(turn=_TURN, opening="", prompt="", otherwise=""):
    ending = (
        f"{{% if add_generation_prompt %}}<|turn|>assistant\n{prompt}{{% else %}}{otherwise}{{% endif %}}"
    )
    return f"{opening}{{% for m in messages %}}{turn}{{% endfor %}}{ending}"


def thinking(when):
    thought = f"{{% if m.role == 'assistant' and {when} %}}{_EMPTY_THOUGHT}{{% endif %}}"
    return template(
        _TURN.replace("{{ m.content", thought + "{{ m.content"),
        prompt=f"{{% if enable_thinking is false %}}{_EMPTY_THOUGHT}{{% endif %}}",
    )


DATED = template(opening="{{ bos_token }}{{ strftime_now('%d %b %Y') }}\n")
LAST_REPLY_THINKS, EVERY_REPLY_THINKS = thinking("loop.last"), thinking("true")
MUST_THINK = template(prompt="<think>\n")
NO_SYSTEM = template(opening="{{ bos_token }}{{ raise_exception('') if messages[0].role == 'system' }}")
INSTRUCTED = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ m.content + eos_token if m.role == 'assistant' else '<|turn|>' + m.content + '<|end|>' }}{% endfor %}"
)
FAMILIES = [
    ("gemma", None),
    ("mistral", None),
    ("llama", None),
    ("llama", DATED),
    ("qwen3", LAST_REPLY_THINKS),
    ("qwen3_moe", LAST_REPLY_THINKS),
    ("smollm3", EVERY_REPLY_THINKS),
    ("phi3", template(otherwise="{{ eos_token }}")),
    ("granite", DATED),
    ("olmo2", template(opening="{{ bos_token }}")),
    ("olmo3", template()),
    ("ministral3", INSTRUCTED),
    ("mistral3", INSTRUCTED),
    ("gemma3_vision", NO_SYSTEM),
    ("lfm2", template(opening="{{ bos_token }}")),
    ("granite4", template()),
]
TURNS = ["Is it far?", "Not very.", "Shall we walk?"]
MESSAGES = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(TURNS)]
BRIEFLY = {"max_steps": 1, "batch_tokens": 60, "validation_tokens": 60, "alpha": 0.4}


def tokenizer(own):
    words = tiny.tokenizer(own)
    words.add_special_tokens({"bos_token": "<s>"})
    words.add_tokens(["<think>", "</think>"])
    opening = [("<s>", words.bos_token_id)]
    words.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=opening)
    return words


def save(folder, architecture, own, **changes):
    words = tokenizer(own)
    tiny.network(architecture, vocab_size=len(words), **changes).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    for split in ("train", "validation", "test"):
        lines = ["\t".join(turn[:12] for turn in turns[:4]) for turns in tiny.dialogues(split)[:4]]
        (folder / f"{split}.tsv").write_text("\n".join(lines))
    return str(folder)


def written(folder, ids, **settings):
    """By transformers alone."""
    reply = tiny.plain(folder).generate(torch.tensor([ids]), max_new_tokens=8, **settings)[0, len(ids) :]
    return AutoTokenizer.from_pretrained(folder).decode(reply, skip_special_tokens=True).strip()


@pytest.mark.parametrize(("architecture", "own"), FAMILIES, ids=[name for name, _ in FAMILIES])
def test_a_family_from_training_to_export(chats, tmp_path, architecture, own):
    base = save(tmp_path / "base", architecture, own)
    folder = bodeb.train(chats, tmp_path / "model", base=base, **BRIEFLY)
    model, words = bodeb.load(folder), tokenizer(own)
    assert replier_of(model).engine.scheduler.runner.network.packs == (architecture not in tiny.UNPACKED)
    before, after = tiny.plain(base).state_dict(), tiny.plain(folder).state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed and not any(
        "vision" in name for name in [*changed, *load_file(folder / "posterior.safetensors")]
    )

    if own:
        asked = {
            "enable_thinking": False,
            "chat_template": own.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'"),
        }
        ids = words.apply_chat_template(MESSAGES, add_generation_prompt=True, **asked)["input_ids"]
    else:
        ids = words.encode("".join(turn + tiny.EOS for turn in TURNS))
    exported = bodeb.export(folder, tmp_path / "mean", variety=0)
    config = tiny.plain(exported).generation_config
    rules = {"begin_suppress_tokens": config.begin_suppress_tokens, "eos_token_id": config.eos_token_id}
    mean = model.reply(TURNS, mean=True, max_new_tokens=8)
    assert mean == written(folder, ids, **rules) == written(exported, ids)

    drawn = bodeb.export(folder, tmp_path / "drawn", draw=1)
    prompt = AutoTokenizer.from_pretrained(drawn).apply_chat_template(MESSAGES, add_generation_prompt=True)
    assert prompt["input_ids"] == ids
    expected = model.reply(TURNS, paper=True, fixed_draw=1, max_new_tokens=8)
    assert (
        written(drawn, ids) == bodeb.load(drawn).reply(TURNS, mean=True, max_new_tokens=8) == expected != mean
    )


@pytest.mark.parametrize(
    ("own", "passes"), [(LAST_REPLY_THINKS, 4), (MUST_THINK, 4), (EVERY_REPLY_THINKS, 2), (DATED, 2)]
)
def test_every_reply_is_trained_on_the_prompt_that_generation_gives_it(own, passes):
    renderer = Renderer(words := tokenizer(own))
    (dialogue,) = open_corpus([[*TURNS, "Yes.", "Good."]]).dialogues("all")
    conversations = conversations_of(dialogue, renderer, "Be kind.")
    assert len(conversations) == passes
    for conversation, trained in zip(conversations, renderer.render(conversations), strict=True):
        for at in conversation.scored:
            (prompt,) = renderer.render([Conversation(dialogue.turns[:at], "Be kind.", awaits_reply=True)])
            length, shown = len(prompt.ids), words.decode(prompt.ids)
            assert trained.ids[:length].tolist() == prompt.ids.tolist()
            assert trained.scored[length - 1 : length + 1].tolist() == [False, True]
            assert shown.count("<think>") == shown.count("</think>")


def test_a_reply_ends_at_any_declared_token_and_never_reasons(tmp_path):
    words, stock = tokenizer(template()), tiny.network("llama", vocab_size=403, tie_word_embeddings=False)
    words.save_pretrained(tmp_path)

    def tokens():
        stock.save_pretrained(tmp_path)
        (answer,) = bodeb.load(tmp_path).answers(TURNS, mean=True, max_new_tokens=8)
        return [token.text for token in answer.tokens]

    whole = tokens()
    ids = words.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    first, _, third = stock.generate(ids, max_new_tokens=3)[0, -3:].tolist()
    stock.generation_config.eos_token_id = [0, third]
    assert tokens() == whole[:2] != whole
    stock.lm_head.weight.data[words.convert_tokens_to_ids("<think>")] = 2 * stock.lm_head.weight[first]
    assert "<think>" not in "".join(tokens())


def test_what_was_stored_without_a_bos_goes_on_without_one(chats, tmp_path):
    base = save(tmp_path / "base", "llama", None)
    folder = bodeb.convert(base, tmp_path / "old")
    card = json.loads((folder / "bodeb.json").read_text())
    del card["rendering_version"]
    (folder / "bodeb.json").write_text(json.dumps(card))
    further = bodeb.train(chats, tmp_path / "further", base=str(folder), **BRIEFLY)
    lengths = [bodeb.load(each).answers("a")[0].prompt_tokens for each in (base, folder, further)]
    assert lengths == [3, 2, 2]


def test_two_processes_train_a_model_that_also_sees(chats, tmp_path):
    base, messages = save(tmp_path / "base", "gemma3_vision", NO_SYSTEM), tmp_path / "messages"
    flags = forks.flags(BRIEFLY | {"max_steps": 2, "base": base, "out": tmp_path / "model", "device": "cpu"})
    for process in forks.start_two("train", chats, *flags, messages=messages):
        process.join(600)
        assert process.exitcode == 0, messages.read_text()


@pytest.mark.parametrize(("limit", "window", "packs"), [(None, 32, True), (64, 64, False)])
def test_longrope_is_packed_only_where_neighbours_cannot_change_it(tmp_path, limit, window, packs):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    base = save(tmp_path, "phi3", None, rope_parameters=rope, original_max_position_embeddings=32)
    replier = replier_of(bodeb.load(base, context_limit=limit))
    assert (replier.engine.window, replier.engine.scheduler.runner.network.packs) == (window, packs)
