"""Two real processes on the CPU, started by torchrun or by `accelerate launch`."""

import json
import socket
import subprocess
import sys
import time

import psutil
import pytest
import tiny
import torch

import bodeb

SETTINGS = {"max_steps": 12, "batch_tokens": 300, "validate_every": 2, "dropout": 0, "device": "cpu"}


def launch(*arguments):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--nnodes", "1"]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return subprocess.Popen(
        [*torchrun, *rendezvous, "-m", "bodeb", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def launch_by_accelerate(*arguments):
    """`--multi_gpu` is its flag for several processes, with GPUs or without."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    accelerate = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    rendezvous = ["--num_machines=1", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    return subprocess.Popen(
        [*accelerate, *rendezvous, "-m", "bodeb", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def comparable(folder):
    """Attention ignores the keys' bias, so its gradient is rounding error alone, which Adam then scales up."""
    weights = tiny.stored(folder)
    for name, tensor in weights.items():
        if name.endswith("c_attn.bias"):
            tensor.view(3, -1)[1] = 0
    return weights


def finish(process):
    messages = process.communicate(timeout=300)[1]
    assert process.returncode == 0, messages
    return messages


@pytest.mark.parametrize(
    ("architecture", "more", "shard"),
    [("gpt2", {}, False), ("llama", {}, True), ("llama", {"lora_rank": 2}, True)],
)
def test_two_processes_match_one_and_resume_after_one_is_killed(
    tmp_path, base, sample, architecture, more, shard
):
    settings = {**SETTINGS, "base": base(architecture), "micro_batch_tokens": 100, **more}
    bodeb.train(sample, tmp_path / "one", **settings)
    out = tmp_path / "two"
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()] + ["--shard"] * shard
    with launch("train", sample, "--out", out, *flags) as process:
        while not (out / "bodeb-checkpoint" / "state.safetensors").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        psutil.Process(process.pid).children()[-1].kill()
        process.communicate(timeout=300)
    assert "Resuming from step" in finish(
        (launch_by_accelerate if shard else launch)("train", sample, "--out", out, *flags)
    )
    # Twelve updates move a weight by up to 1e-3; a different order of summing leaves far less.
    torch.testing.assert_close(comparable(tmp_path / "one"), comparable(out), rtol=0, atol=3e-5)


def test_two_processes_write_the_replies_that_one_does(tmp_path, trained, sample):
    bodeb.generate(
        trained("gpt2"), sample, tmp_path / "one.jsonl", limit=45, draws=3, max_new_tokens=6, device="cpu"
    )
    flags = ["--limit=45", "--draws=3", "--max-new-tokens=6", "--device=cpu"]
    finish(launch_by_accelerate("generate", trained("gpt2"), sample, "--out", tmp_path / "two.jsonl", *flags))
    one, two = (
        [json.loads(line) for line in (tmp_path / name).open()] for name in ("one.jsonl", "two.jsonl")
    )
    assert len(one) == 135
    assert one == two
