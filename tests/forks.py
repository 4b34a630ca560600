"""Commands in real processes, which can be killed. They fork from one that has imported torch, which saves seconds."""

import multiprocessing
import os
import socket
import sys
import time
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["bodeb.training.train", "bodeb.jobs.generate.generate", "bodeb.engines.local.loading", "peft", "pytest"]
)


def _run(arguments, environment, messages):
    from bodeb.cli.main import main

    os.environ.update(environment)
    sys.stderr = Path(messages).open("a", buffering=1)  # noqa: SIM115
    main(arguments)


def start(*arguments, messages=os.devnull, **environment):
    process = _FORKS.Process(
        target=_run, args=([*map(str, arguments)], os.environ | environment, messages), daemon=True
    )
    process.start()
    return process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_two(*arguments, **options):
    """With the environment that torchrun gives."""
    both = {
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    return [start(*arguments, **options, **both, RANK=rank, LOCAL_RANK=rank) for rank in "01"]


def kill_at_the_first_checkpoint(processes, folder):
    while not (folder / "bodeb-checkpoint" / "state.safetensors").exists():
        assert all(process.is_alive() for process in processes)
        time.sleep(0.002)
    for process in reversed(processes):
        process.kill()
        process.join()
    assert not (folder / "bodeb.json").exists()


def flags(settings):
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
