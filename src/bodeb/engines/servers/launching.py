"""A GGUF file, run by a `llama-server` of its own that lives as long as the engine."""

import ctypes
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

from bodeb.engines.protocol import EngineError
from bodeb.engines.servers.client import Client
from bodeb.engines.servers.connecting import engine_at
from bodeb.engines.servers.engine import ServerEngine
from bodeb.support.errors import BodebError

_SLOTS, _WINDOW = 8, 8192
_PR_SET_PDEATHSIG = 1


async def _started(command: list[str], key: str, messages: IO[bytes]) -> "subprocess.Popen[bytes]":
    """On the client's thread, since Linux ends the child when the thread that made it ends, as on SIGKILL."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        env=os.environ | {"LLAMA_API_KEY": key},  # or any user of the machine could call it
        stdin=subprocess.DEVNULL,
        stdout=messages,
        stderr=messages,
        start_new_session=True,  # Ctrl-C stops a reply, and not the engine
        preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
    )


def _is_ready(client: Client) -> bool:
    try:
        return client.start(client.ask("/health")).result().get("status") == "ok"
    except EngineError:
        return False


def launch(file: Path, window: int | None) -> ServerEngine:
    if not file.is_file():
        raise BodebError(f"{file}: there is no such file. Check the path.")
    if not (program := shutil.which("llama-server")):
        raise BodebError(
            f"{file}: a GGUF file needs llama.cpp's llama-server, which is not on the PATH. Get it by `brew install "
            "llama.cpp`, `winget install llama.cpp` or `conda install -c conda-forge llama.cpp`."
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key, messages = secrets.token_urlsafe(), tempfile.TemporaryFile()  # noqa: SIM115
    command = [program, "--model", str(file), "--host", "127.0.0.1", "--port", str(port), "--jinja"]
    command += ["--parallel", str(_SLOTS), "--kv-unified", "--ctx-size", str(window or _WINDOW)]
    client = Client(f"http://127.0.0.1:{port}", key, f"llama-server, for {file.name},")
    process = client.start(_started(command, key, messages)).result()

    def stop() -> None:
        process.kill()
        process.wait()
        messages.close()

    try:
        while not _is_ready(client):
            if process.poll() is not None:
                messages.seek(0)
                lines = messages.read().decode(errors="replace").splitlines() or ["it said nothing"]
                said = next((line for line in lines if "error" in line.lower()), lines[-1]).strip()
                raise BodebError(
                    f"{file}: llama-server cannot run it ({said}). Check the file, or update llama.cpp."
                )
            time.sleep(0.05)
    except BaseException:
        stop()
        client.close()
        raise
    engine = engine_at(client, "", window, stop)
    stat = file.stat()
    engine.abilities = replace(engine.abilities, model=f"{file.name} {stat.st_size} {stat.st_mtime_ns}")
    engine.shares_its_window = True
    return engine
