"""Real servers, ours and the engines', on a free loopback port, for tests and benchmarks."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"


def user(text):
    return [{"role": "user", "content": text}]


def texts(choices):
    return [choice["message"]["content"] for choice in choices]


def events(response):
    """The objects of a stream, as they come."""
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(0.01)


class Server:
    def __init__(self, *arguments, python=()):
        """`python` are flags for the interpreter."""
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, *python, "-m", "bodeb", *map(str, arguments), "--port", "0"]
        environment = {name: value for name, value in os.environ.items() if name != "BODEB_API_KEY"}
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._log, text=True, env=environment
        )
        found = re.search(r"http://\S+", self.process.stdout.readline())
        if not found:
            self.process.kill()
            raise RuntimeError(f"the server did not start: {self.log}")
        self.url = found[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self._log.close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)

    def send(self, path, body=None, headers=None):
        """The connection, with the response unread. A body that is a dict is sent as JSON."""
        connection = self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def call(self, path, body=None, headers=None):
        """The status, and the JSON or text."""
        connection = self.send(path, body, headers)
        try:
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        return response.status, json.loads(text) if "json" in response.getheader("content-type") else text

    def choices(self, body, path=CHAT, key=None):
        status, answer = self.call(path, body, {"Authorization": f"Bearer {key}"} if key else None)
        assert status == 200, answer
        return answer["choices"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_until(self, **gauges):
        deadline = time.monotonic() + 30
        while (now := {name: self.metric(f"bodeb_{name}") for name in gauges}) != gauges:
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited for {gauges}, and the server has {now}")
            time.sleep(0.01)

    def wait_until_idle(self):
        self.wait_until(queued_replies=0, running_rows=0, waiting_rows=0)


class Program(Server):
    """Another program's server, on a free port that `started` is given. That returns its command and environment."""

    def __init__(self, started, ready):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self._log = f"http://127.0.0.1:{port}", tempfile.TemporaryFile("w+")  # noqa: SIM115
        command, environment = started(port)
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=self._log, stderr=self._log, env=os.environ | environment
        )
        while self.process.poll() is None:
            with suppress(ConnectionError):
                if self.call(ready)[0] == 200:
                    return
            time.sleep(0.05)
        raise RuntimeError(f"{command[0]} did not start: {self.log}")

    def __exit__(self, *_):
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        super().__exit__()


def llama_server(gguf, *flags):
    command = ["llama-server", "--model", gguf, "--jinja", "--host", "127.0.0.1", *flags]
    return Program(lambda port: ([*command, "--port", port], {}), "/health")


@contextmanager
def ollama(export, home):
    """With one thread, and that folder's model as `exported`. All that it stores is in `home`."""
    own = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_NO_CLOUD": "1"}
    recipe = (export / "Modelfile").read_text().replace("./model.gguf", str(export / "model.gguf"))
    (home / "Modelfile").write_text(f"{recipe}PARAMETER num_thread 1\n")
    with Program(
        lambda port: (["ollama", "serve"], own | {"OLLAMA_HOST": f"127.0.0.1:{port}"}), "/"
    ) as server:
        environment = os.environ | own | {"OLLAMA_HOST": server.url}
        subprocess.run(
            ["ollama", "create", "exported"], cwd=home, env=environment, check=True, capture_output=True
        )
        yield server
