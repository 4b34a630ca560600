"""A model's server on a loopback port, with no model: it speaks OpenAI's API, or vLLM's as that is documented.

A token is a word. What it says, and how it fails, is set by its attributes.
"""

import asyncio
import json
import re
import threading
from random import Random

from aiohttp import web

_SYLLABLES = [first + vowel for first in "bdfgklmnprtvz" for vowel in "aiou"]


def invented(body):
    """A sentence of made-up words that follows from the seed, or a numbered list of such if one is asked for."""
    messages = body.get("messages") or [{"role": "user", "content": body["prompt"]}]
    asked = next(each["content"] for each in reversed(messages) if each["role"] == "user")
    chance = Random(f"{asked} {body.get('seed') if body.get('temperature') else ''}")

    def words(count):
        return " ".join("".join(chance.choices(_SYLLABLES, k=4)) for _ in range(count))

    listed = "\n".join(f"{number}. About {words(2)}" for number in range(1, 11))
    whole = (
        listed if re.search("(list|think of) 10", asked.lower()) else f"The {words(3)} is near my {words(2)}."
    )
    return whole.removeprefix(messages[-1]["content"]) if messages[-1]["role"] == "assistant" else whole


def tokens_in(text):
    return re.findall(r"\s*\S+|\s+", text)


def refusal(status, message, **headers):
    return web.json_response({"error": {"message": message, "code": status}}, status=status, headers=headers)


class StandIn:
    def __init__(self, owner="someone", models=("tiny",), window=None, api="/v1", key=None):
        self.owner, self.models, self.window, self.api, self.key = owner, models, window, api, key
        self.say = invented
        self.refuse = lambda body: None
        """Gives a response in place of the reply, or None."""
        self.holds_at = lambda body: None
        """Gives the number of tokens after which a reply stalls until it is released, or None."""
        self.elsewhere = lambda: web.Response(status=404)
        self.has_logprobs = self.keeps_requests = True
        self.bodies, self.headers = [], []
        self.writing = self.most_writing = self.abandoned = self.port = 0
        self._loop, self._released = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._loop.call_soon_threadsafe(self._loop.stop)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        """On the same port, after a `kill`."""

        async def started():
            self._runner = web.ServerRunner(web.Server(self._route, handler_cancellation=True))
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
            self.port = self._runner.addresses[0][1]

        asyncio.run_coroutine_threadsafe(started(), self._loop).result()

    def kill(self):
        async def killed():
            for site in self._runner.sites:
                await site.stop()
            for connection in self._runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
            await asyncio.sleep(0.01)

        asyncio.run_coroutine_threadsafe(killed(), self._loop).result()

    def release(self):
        self._loop.call_soon_threadsafe(self._released.set)

    async def _route(self, request):
        self.headers += [request.headers] * self.keeps_requests
        if self.key and (given := request.headers.get("Authorization")) != f"Bearer {self.key}":
            return refusal(401, f"Incorrect API key provided: {given}")
        body = await request.json() if request.can_read_body else None
        if request.path == f"{self.api}/models" and self.models is not None:
            about = {"owned_by": self.owner} | ({"max_model_len": self.window} if self.window else {})
            return web.json_response({"data": [{"id": name, **about} for name in self.models]})
        if request.path in (f"{self.api}/chat/completions", f"{self.api}/completions"):
            self.bodies += [body] * self.keeps_requests
            refused = self.refuse(body)
            return await self._reply(request, body) if refused is None else refused
        if self.owner == "vllm" and request.path == "/tokenize":
            return web.json_response({"tokens": list(self._prompt(body).encode())})
        if self.owner == "vllm" and request.path == "/detokenize":
            return web.json_response({"prompt": bytes(body["tokens"]).decode()})
        return self.elsewhere()

    def _prompt(self, body):
        if "prompt" in body:
            return body["prompt"]
        text = "".join(f"{each['role']}: {each['content']}\n" for each in body["messages"])
        return text.rstrip("\n") if body.get("continue_final_message") else f"{text}assistant:"

    def _event(self, body, token, ending=None):
        odds = None
        if token and body.get("logprobs") and self.has_logprobs:
            count = body.get("top_logprobs", body["logprobs"])
            top = {token: -0.1} | {f" other{at}": -3.0 - at for at in range(count - 1)}
            if "prompt" in body:
                odds = {"tokens": [token], "token_logprobs": [-0.1], "top_logprobs": [top]}
            else:
                entries = [{"token": text, "logprob": value, "bytes": None} for text, value in top.items()]
                odds = {"content": [entries[0] | {"top_logprobs": entries}]}
        said = {"text": token} if "prompt" in body else {"delta": {"content": token}}
        return f"data: {json.dumps({'choices': [{**said, 'logprobs': odds, 'finish_reason': ending}]})}\n\n"

    async def _reply(self, request, body):
        read, most = (
            len(self._prompt(body).split()),
            body.get("max_tokens") or body.get("max_completion_tokens"),
        )
        if self.window and read + (most or 1) > self.window:
            return refusal(
                400,
                f"This model's maximum context length is {self.window} tokens. However, you requested "
                f"{read + (most or 0)} tokens ({read} in the messages, {most or 0} in the completion).",
            )
        tokens = tokens_in(self.say(body))
        written, pause = tokens[: most or (self.window - read if self.window else None)], self.holds_at(body)
        lines = [self._event(body, token) for token in written]
        lines.append(self._event(body, "", "stop" if written == tokens else "length"))
        lines.append(
            f"data: {json.dumps({'choices': [], 'usage': {'prompt_tokens': read}})}\n\ndata: [DONE]\n\n"
        )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.writing += 1
        self.most_writing = max(self.most_writing, self.writing)
        try:
            await response.prepare(request)
            if pause is not None:
                await response.write("".join(lines[:pause]).encode())
                await self._released.wait()
            await response.write_eof("".join(lines[pause:]).encode())
        except (asyncio.CancelledError, ConnectionError):
            self.abandoned += 1
        finally:
            self.writing -= 1
        return response
