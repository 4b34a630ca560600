"""Ollama, by its own API, since only that can forbid it to cut a prompt."""

from collections.abc import Container

from bodeb.engines.protocol import Continuation
from bodeb.engines.servers.client import Json
from bodeb.engines.servers.openai import (
    SAMPLING,
    OpenAi,
    Piece,
    alternatives_of,
    messages_of,
    seed_of,
    tokens_of,
)


class Ollama(OpenAi):
    title = "Ollama"

    async def rendered(self, messages: list[Json]) -> str | None:
        body = {"model": self.model, "messages": messages, "think": False, "stream": False}
        body |= {"_debug_render_only": True, "options": {"num_predict": 1}}
        return (await self.client.ask("/api/chat", body)).get("_debug_info", {}).get("rendered_template")

    async def look(self) -> None:
        """The window is that of the loaded model, which is often far below the model's own."""
        self.in_flight = 8
        for loaded in (await self.client.ask("/api/ps")).get("models") or ():
            if loaded.get("name") == self.model:
                self.window, self.identity = loaded.get("context_length"), loaded.get("digest")

    def request(self, asked: Continuation, refused: Container[str]) -> tuple[str, Json]:
        options = {name: getattr(asked.sampling, name) for name in SAMPLING}
        options |= {"seed": seed_of(asked), "num_predict": asked.most_tokens or self.window or -1}
        body = {"model": self.model, "options": options, "think": False, "truncate": False, "shift": False}
        if count := alternatives_of(asked, refused):
            body |= {"logprobs": True, "top_logprobs": count}
        if asked.schema is not None:
            body["format"] = dict(asked.schema)
        if asked.raw is None:
            return "/api/chat", body | {"messages": messages_of(asked)}
        return "/api/generate", body | {"prompt": asked.raw, "raw": True}

    def piece(self, event: Json) -> Piece:
        message = event.get("message") or {}
        return Piece(
            message.get("content") or event.get("response") or "",
            tokens_of(event.get("logprobs")),
            ("length" if event.get("done_reason") == "length" else "stop") if event.get("done") else None,
            event.get("prompt_eval_count") or 0,
            bool(message.get("thinking")),
        )
