"""vLLM."""

from bodeb.engines.protocol import Continuation, Sampling
from bodeb.engines.servers.client import Json
from bodeb.engines.servers.openai import SAMPLING, OpenAi


def _templating(continues: bool) -> Json:
    return {
        "chat_template_kwargs": {"enable_thinking": False},
        "continue_final_message": continues,
        "add_generation_prompt": not continues,
    }


class Vllm(OpenAi):
    title, keeps_tenants_apart = "vLLM", True

    async def rendered(self, messages: list[Json]) -> str | None:
        body = {"model": self.model, "messages": messages, **_templating(messages[-1]["role"] == "assistant")}
        tokens = (await self.client.ask("/tokenize", body)).get("tokens")
        return (await self.client.ask("/detokenize", {"model": self.model, "tokens": tokens})).get("prompt")

    async def look(self) -> None:
        self.in_flight = 256

    def sampling(self, sampling: Sampling) -> Json:
        """Every field, or the model's generation config would fill it."""
        fields = {name: getattr(sampling, name) for name in SAMPLING if name != "repeat_penalty"}
        return fields | {"top_k": sampling.top_k or -1, "repetition_penalty": sampling.repeat_penalty}

    def more(self, asked: Continuation) -> Json:
        return super().more(asked) | (_templating(bool(asked.begun)) if asked.raw is None else {})
