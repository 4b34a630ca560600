"""What of a conversation the model is given: never a cut message, and never its own fallback."""

import json
import logging
import re

import pytest
import tiny

import bodeb
from bodeb.cli.main import main
from bodeb.replying.settings import FALLBACK

SHORT = {"mean": True, "max_new_tokens": 4}
WINDOW = 128


def tokens_in(turns, system=None):
    """By the tokenizer's own use of the chat template."""
    messages = [{"role": "system", "content": system}] * bool(system)
    messages += [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    return len(
        tiny.tokenizer(tiny.TEMPLATE).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    )


@pytest.fixture(scope="module")
def model(base):
    return bodeb.load(base("llama"))


@pytest.mark.parametrize(("message", "system"), [("~" * 150, None), ("Hi!", "~" * 150), ("~" * 70, "~" * 70)])
def test_a_message_or_persona_that_is_too_long_is_refused_with_its_excess(model, message, system):
    over = tokens_in([message], system) + 4 - WINDOW
    for call in (model.reply, model.answers, lambda *given, **more: list(model.stream(*given, **more))):
        with pytest.raises(bodeb.BodebError, match=f"too long by {over} tokens"):
            call(["Hello.", "Yes?", message], system=system, **SHORT)
    with pytest.raises(bodeb.BodebError, match=f"too long by {over} tokens"):
        model.answers(message, 3, system=system, max_new_tokens=4)
    with pytest.raises(bodeb.BodebError, match="too long by"):
        model.score(message, "Yes.", system=system)


def test_a_message_shortened_by_its_excess_is_read_whole(model):
    with pytest.raises(bodeb.BodebError) as refusal:
        model.reply("~" * 150, **SHORT)
    fitting = "~" * (150 - int(re.search(r"by (\d+)", str(refusal.value))[1]))
    (answer,) = model.answers(fitting, **SHORT)
    assert (answer.prompt_tokens, answer.dropped_turns) == (WINDOW - 4, 0)


@pytest.mark.parametrize("count", [1, 3, 9, 21])
def test_a_reply_says_how_many_old_turns_were_dropped(model, count):
    turns = [f"Turn {number} ~~~~~" for number in range(count)]
    dropped = next(at for at in range(0, count, 2) if tokens_in(turns[at:], "Be kind.") + 4 <= WINDOW)
    (answer,) = model.answers(turns, system="Be kind.", **SHORT)
    assert (answer.dropped_turns, answer.text) == (
        dropped,
        model.reply(turns[dropped:], system="Be kind.", **SHORT),
    )
    assert bool(dropped) == (count > 3)


def test_without_a_chat_template_turns_go_one_at_a_time(base):
    (answer,) = bodeb.load(base("gpt2")).answers(["~" * 49] * 5, **SHORT)
    assert (answer.prompt_tokens, answer.dropped_turns) == (100, 3)


def test_a_batch_skips_and_counts_what_is_too_long(base, tmp_path, capsys, caplog):
    prompts, out = tmp_path / "prompts.txt", tmp_path / "out.jsonl"
    prompts.write_text(f"First?\n{'~' * 150}\nThird?\n")
    command = [
        "generate",
        base("llama"),
        str(prompts),
        f"--out={out}",
        "--draws=2",
        "--mean",
        "--max-new-tokens=4",
    ]
    for _ in range(2):
        with caplog.at_level(logging.WARNING, "bodeb"):
            main(command)
        assert "1 too long and skipped" in capsys.readouterr().out
        assert [json.loads(line)["prompt"] for line in out.open()] == ["First?"] * 2 + ["Third?"] * 2
    assert re.search(r"skipped 1 of 3 prompts.*number 2.*too long by", caplog.text)
    assert bodeb.evaluate(out, ["length"]).count == 4
    with pytest.raises(bodeb.BodebError, match="too long by"):
        bodeb.generate(base("llama"), ["~" * 150], tmp_path / "none.jsonl")


@pytest.mark.parametrize("fallback", [FALLBACK, "Ask Ann."])
def test_an_exchange_that_was_handed_over_is_left_out(model, fallback):
    def read(*turns):
        (answer,) = model.answers(turns, fallback="Ask Ann.", **SHORT)
        return answer.text, answer.prompt_tokens

    assert read("Hi!", "Hello.", "Why?", fallback, "Tea?") == read("Hi!", "Hello.", "Tea?")
    assert read("Why?", fallback, "How?", fallback, "Tea?") == read("Tea?")
    assert read(fallback)[1] == tokens_in([fallback])  # the user may say it too
