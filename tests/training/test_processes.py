"""Real processes on the CPU: two that share the work, and those that are killed."""

import json
import subprocess
import sys

import forks
import pytest
import tiny
import torch

import bodeb

SETTINGS = {
    "max_steps": 12,
    "batch_tokens": 300,
    "validate_every": 2,
    "validation_tokens": 300,
    "dropout": 0,
    "device": "cpu",
}


def by_accelerate(*arguments, messages):
    """It starts torchrun. `--multi_gpu` is its flag for several processes, with GPUs or without."""
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    rendezvous = [
        "--num_machines=1",
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={forks.free_port()}",
    ]
    with messages.open("a") as file:
        done = subprocess.run(
            [*launch, *rendezvous, "-m", "bodeb", *map(str, arguments)], stderr=file, timeout=600
        )
    assert done.returncode == 0, messages.read_text()


def by_forks(*arguments, messages):
    """The same two workers, without the time that a launcher and each of them take to import torch."""
    for process in forks.start_two(*arguments, messages=messages):
        process.join(600)
        assert process.exitcode == 0, messages.read_text()


def comparable(folder):
    """Attention ignores the keys' bias, so its gradient is rounding error alone, which Adam then scales up."""
    weights = tiny.stored(folder)
    for name, tensor in weights.items():
        if name.endswith("c_attn.bias"):
            tensor.view(3, -1)[1] = 0
    return weights


@pytest.mark.parametrize(
    ("architecture", "more", "shard", "launch"),
    [
        ("gpt2", {}, False, by_forks),
        ("llama", {}, True, by_accelerate),
        ("llama", {"lora_rank": 2}, True, by_forks),
        (None, {"method": "hred", "width": 16, "learning_rate": 1e-4}, False, by_forks),
    ],
)
def test_two_processes_match_one_and_resume_after_they_are_killed(
    tmp_path, base, sample, architecture, more, shard, launch
):
    settings = {**SETTINGS, "micro_batch_tokens": 100, **more} | (
        {"base": base(architecture)} if architecture else {}
    )
    bodeb.train(sample, tmp_path / "one", **settings)
    out, messages = tmp_path / "two", tmp_path / "messages"
    command = ["train", sample, "--out", out, *forks.flags(settings), *["--shard"] * shard]
    forks.kill_at_the_first_checkpoint(forks.start_two(*command), out)
    launch(*command, messages=messages)
    assert messages.read_text().count("Resuming from step") == 1
    # Twelve updates move a weight by up to 1e-3; a different order of summing leaves far less.
    torch.testing.assert_close(comparable(tmp_path / "one"), comparable(out), rtol=0, atol=3e-5)


def test_two_processes_write_the_replies_that_one_does(tmp_path, trained, sample):
    bodeb.generate(
        trained("gpt2"), sample, tmp_path / "one.jsonl", limit=45, draws=3, max_new_tokens=6, device="cpu"
    )
    flags = ["--limit=45", "--draws=3", "--max-new-tokens=6", "--device=cpu"]
    out, messages = tmp_path / "two.jsonl", tmp_path / "messages"
    by_forks("generate", trained("gpt2"), sample, "--out", out, *flags, messages=messages)
    one, two = (
        [json.loads(line) for line in (tmp_path / name).open()] for name in ("one.jsonl", "two.jsonl")
    )
    assert len(one) == 135
    assert one == two


def test_after_kill_9_the_same_command_ends_at_the_same_weights(tmp_path, base, sample):
    settings, out = {**SETTINGS, "base": base("gpt2"), "dropout": 0.1}, tmp_path / "broken"
    bodeb.train(sample, tmp_path / "whole", **settings)
    forks.kill_at_the_first_checkpoint(
        [forks.start("train", sample, "--out", out, *forks.flags(settings))], out
    )
    bodeb.train(sample, out, **settings)
    tiny.assert_same_weights(tmp_path / "whole", out)
    assert sorted(p.name for p in out.iterdir()) == sorted(p.name for p in (tmp_path / "whole").iterdir())
