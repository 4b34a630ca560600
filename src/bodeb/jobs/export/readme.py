"""The model card of an exported folder."""

import json
import re

from bodeb.jobs.export.sampling import SamplerDefaults
from bodeb.models.folder import ModelCard, is_hub_name, public_name
from bodeb.models.saving import EXPORTED

_IN_TRANSFORMERS = """\
```python
from transformers import AutoModelForCausalLM, AutoTokenizer

folder = "."
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
messages = [{"role": "user", "content": "How was your weekend?"}]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
reply = model.generate(**prompt)[0, prompt["input_ids"].shape[1] :]
print(tokenizer.decode(reply, skip_special_tokens=True).strip())
```
"""
_IN_LLAMA_CPP = """\
```sh
llama-server --model model.gguf
ollama create my-model && ollama run my-model
```
"""
_USE = {"transformers": _IN_TRANSFORMERS, "gguf": _IN_LLAMA_CPP, "adapter": _IN_TRANSFORMERS}


def readme(
    card: ModelCard, name: str, draw: int | None, is_bayesian: bool, library: str, sampling: SamplerDefaults
) -> str:
    base = public_name(card.base)
    weights = "Ordinary weights"
    if is_bayesian:
        weights = "The posterior mean" if draw is None else f"Draw {draw}, with noise seed {card.noise_seed}"
    perplexity = card.training.get("best", {}).get("perplexity")
    facts = {
        "Base model": _code(base),
        "Method": _code(card.method),
        "Weights": weights,
        "Window": f"{card.context_limit:,} tokens",
        "Default system prompt": card.system and _code(card.system),
        "Default": library != "adapter" and sampling,
        "Updates": card.training.get("steps"),
        "Validation perplexity, at the mean": perplexity and f"{perplexity:.2f}",
        "Corpus fingerprint": card.corpus_fingerprint and _code(card.corpus_fingerprint[:16]),
    }
    lines = [
        "---",
        f"library_name: {'peft' if library == 'adapter' else library}",
        "pipeline_tag: text-generation",
        *([f"base_model: {json.dumps(base.partition('@')[0])}"] if is_hub_name(base) else []),
        "tags: [conversational, bodeb]",
        "---",
        "",
        f"# {_code(name)}",
        "",
        EXPORTED,
        "",
        *(f"- {label}: {value}" for label, value in facts.items() if value),
        "",
        "## Use",
        "",
        _USE[library],
        "## Limits",
        "",
        "- The weights are fixed, so greedy decoding always gives a context the same reply.",
        "- Nothing here shortens a long conversation. Drop the oldest turns to stay inside the window.",
        "- It may repeat its training dialogues, and say things that are false or offensive.",
        "- The licences of the base model and of the corpus apply.",
    ]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """A Markdown code span, inside which nothing is markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " * ("`" in text)
    return f"{fence}{space}{' '.join(text.split())}{space}{fence}"
