"""Real `bodeb serve` and `bodeb rate` processes on a free loopback port, for tests and benchmarks."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"


class Server:
    def __init__(self, *arguments):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-m", "bodeb", *map(str, arguments), "--port", "0"]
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
