"""The downloader, against a server on the loopback interface."""

import hashlib
import io
import logging
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.corpus.prompts import read_prompts
from bodeb.corpus.sources import downloads
from bodeb.support.errors import BodebError

TEXT = b"Hello ! __eou__ Hi . __eou__\n"
_buffer = io.BytesIO()
with zipfile.ZipFile(_buffer, "w") as _archive:
    _archive.writestr("test/dialogues_test.txt", TEXT)
BODY = _buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
            return
        body = b"<html>Sign in</html>" if fault == "other" else BODY
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:50] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=[(BODY, ""), (TEXT, "#dialogues_test.txt")], ids=["file checksum", "member checksum"])
def server(request, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.requests = [], 0
        server.target = tmp_path / "downloads/toy/toy.zip"
        content, member = request.param
        url = f"http://127.0.0.1:{server.server_port}/toy.zip"
        monkeypatch.setitem(downloads.KNOWN, "toy", "A toy. Licence: CC0.")
        monkeypatch.setitem(downloads._ADDRESSES, "toy", [url + member])
        monkeypatch.setitem(downloads._SHA256, member[1:] or "toy.zip", hashlib.sha256(content).hexdigest())
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        monkeypatch.setenv("BODEB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_it_downloads_once_and_shows_the_licence(server, caplog):
    caplog.set_level(logging.INFO, "bodeb")
    for name in ("toy", "Toy"):
        assert open_corpus(name).contexts()[0].reference == "Hi."
    assert server.requests == 1
    assert "Licence: CC0" in caplog.text


def test_a_known_corpus_is_never_taken_for_prompts(server):
    assert read_prompts("toy", CorpusOptions(), certain=True) is None


def test_every_address_has_a_checksum():
    names = (
        re.split("[/#]", address)[-1] for name in downloads.KNOWN for address in downloads._ADDRESSES[name]
    )
    assert set(names) == downloads._SHA256.keys()


def test_it_retries(server):
    server.faults = [503, "cut"]
    open_corpus("toy")
    assert (server.requests, server.target.read_bytes()) == (3, BODY)


def test_a_failure_says_where_to_put_the_file(server):
    server.faults = [500] * 4
    with pytest.raises(BodebError, match=f"500.* put it at {server.target}"):
        open_corpus("toy")
    assert not server.target.exists()


def test_another_file_than_the_published_one_is_refused(server):
    server.faults = ["other"]
    with pytest.raises(BodebError, match=r"checksum\. Delete it"):
        open_corpus("toy")


def test_offline_with_a_file_put_there_by_hand(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(BodebError, match="put it at"):
        open_corpus("toy")
    server.target.write_bytes(b"the wrong file")
    with pytest.raises(BodebError, match="checksum"):
        open_corpus("toy")
    server.target.write_bytes(BODY)
    assert open_corpus("toy").splits == ("test",)
