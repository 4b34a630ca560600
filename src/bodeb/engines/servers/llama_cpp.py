"""llama.cpp's `llama-server`."""

from urllib.parse import quote

from bodeb.engines.protocol import Continuation, Sampling
from bodeb.engines.servers.client import Client, Json
from bodeb.engines.servers.openai import SAMPLING, OpenAi


class LlamaCpp(OpenAi):
    title, keeps_tenants_apart = "llama.cpp", True

    def __init__(self, client: Client, api: str, listed: Json) -> None:
        super().__init__(client, api, listed)
        meta = listed.get("meta") or {}
        self.identity = [self.model, meta.get("n_params"), meta.get("size")]
        self._has_tenants = False

    async def rendered(self, messages: list[Json]) -> str | None:
        body = {"model": self.model, "messages": messages, **self.more(Continuation([""]))}
        return (await self.client.ask("/apply-template", body)).get("prompt")

    async def look(self) -> None:
        found = await self.client.ask(f"/props?model={quote(self.model)}")
        self.window = found.get("default_generation_settings", {}).get("n_ctx") or None
        self.in_flight = 2 * found.get("total_slots", 4)  # so that a slot never waits for a round trip

    def sampling(self, sampling: Sampling) -> Json:
        """Every field, since the server's defaults are not neutral, and in the order of the other engines."""
        order = ["penalties", "temperature", "top_k", "top_p", "min_p"]
        fields = {name: getattr(sampling, name) for name in SAMPLING} | {"samplers": order}
        # At temperature 0 it would still take a softmax over the whole vocabulary, for every token.
        return fields if sampling.temperature else fields | {"top_k": 1, "samplers": ["penalties", "top_k"]}

    def more(self, asked: Continuation) -> Json:
        # It has no salt for its cache. So once there are tenants, every prompt is read afresh.
        self._has_tenants |= bool(asked.tenant)
        return {"chat_template_kwargs": {"enable_thinking": False}, "cache_prompt": not self._has_tenants}
