"""Real clients against `bodeb serve`, with their default settings. Each must get the reply of bodeb's own decoder.

    python -m venv clients && clients/bin/pip install langchain-openai litellm 'lm-eval[api]' transformers
    bodeb serve MODEL --seed 1 &
    clients/bin/python benchmarks/clients.py http://127.0.0.1:8000 MODEL

The server's `--seed` makes replies comparable. Nothing is sent to any other address.
"""

import os

os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENAI_API_KEY": "unused",
}

import json
import sys
import tempfile
from copy import deepcopy
from pathlib import Path

import litellm
import lm_eval
import openai
from langchain_openai import ChatOpenAI
from lm_eval.tasks import TaskManager

QUESTION = "Tonight I would like to cook"
MESSAGES = [{"role": "user", "content": QUESTION}]
server, model = sys.argv[1:]
url = f"{server}/v1"
client = openai.OpenAI(base_url=url)


def chat(**fields: object) -> str:
    return client.chat.completions.create(model="bot", messages=MESSAGES, **fields).choices[0].message.content


def text(**fields: object) -> str:
    return client.completions.create(model="bot", prompt=QUESTION, **fields).choices[0].text


def streamed_response() -> str:
    with client.responses.stream(model="bot", input=QUESTION) as stream:
        return stream.get_final_response().output_text


def harness(kind: str, route: str, task: dict[str, object], **options: object) -> list[object]:
    """What the model gave for a task of one question."""
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "test.json")).write_text(json.dumps([{"question": QUESTION}]))
        source = {
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": folder},
        }
        results = lm_eval.simple_evaluate(
            model=kind,
            model_args={"model": model, "base_url": f"{url}/{route}"},
            tasks=[
                {
                    "task": "one",
                    "test_split": "test",
                    "doc_to_text": "{{question}}",
                    **source,
                    **deepcopy(task),
                }
            ],
            task_manager=TaskManager(include_defaults=False),
            bootstrap_iters=0,
            **options,
        )
    return results["samples"]["one"][0]["filtered_resps"]


def log_likelihood(continuation: str) -> float:
    scored = client.completions.create(
        model="bot", prompt=QUESTION + continuation, echo=True, logprobs=0, max_tokens=0
    )
    odds = scored.choices[0].logprobs
    return sum(p for p, at in zip(odds.token_logprobs, odds.text_offset, strict=True) if at >= len(QUESTION))


dialled, greedy = chat(extra_body={"variety": 0.5}), chat(extra_body={"mean": True})
assert dialled != greedy, "this seed cannot tell the decoder from greedy decoding"
langchain, lite = (
    ChatOpenAI(model="bot", base_url=url),
    {"model": "openai/bot", "api_base": url, "messages": MESSAGES},
)
writing = {
    "output_type": "generate_until",
    "doc_to_target": "Soup.",
    "generation_kwargs": {"until": ["\n\n"]},
}
choosing = {
    "output_type": "multiple_choice",
    "doc_to_target": 0,
    "doc_to_choice": ["some pasta.", "bicycle of."],
}
as_harness = {"max_tokens": 256, "stop": ["\n\n"], "seed": 1234}
checks = {
    "openai, chat": (chat(), dialled),
    "openai, chat at temperature 1": (chat(temperature=1), dialled),
    "openai, completions": (text(), text(extra_body={"variety": 0.5})),
    "openai, responses": (client.responses.create(model="bot", input=QUESTION).output_text, dialled),
    "openai, streamed responses": (streamed_response(), dialled),
    "LangChain": (langchain.invoke(QUESTION).text, dialled),
    "LangChain, streamed": ("".join(chunk.text for chunk in langchain.stream(QUESTION)), dialled),
    "LangChain, responses": (
        ChatOpenAI(model="bot", base_url=url, use_responses_api=True).invoke(QUESTION).text,
        dialled,
    ),
    "LiteLLM": (litellm.completion(**lite).choices[0].message.content, dialled),
    "LiteLLM, streamed": (
        "".join(chunk.choices[0].delta.content or "" for chunk in litellm.completion(**lite, stream=True)),
        dialled,
    ),
    # The harness sends a temperature of 0, unless a task has its own.
    "harness, chat": (
        harness("local-chat-completions", "chat/completions", writing, apply_chat_template=True),
        [chat(**as_harness, extra_body={"mean": True})],
    ),
    "harness, chat at temperature 1": (
        harness(
            "local-chat-completions",
            "chat/completions",
            writing,
            apply_chat_template=True,
            gen_kwargs={"temperature": 1.0, "do_sample": True},
        ),
        [chat(**as_harness, extra_body={"variety": 0.5})],
    ),
    "harness, completions": (
        harness("local-completions", "completions", writing),
        [text(**as_harness, extra_body={"mean": True})],
    ),
    "harness, multiple choice": (
        [round(nats, 2) for nats, _ in harness("local-completions", "completions", choosing)],
        [round(log_likelihood(f" {choice}"), 2) for choice in choosing["doc_to_choice"]],
    ),
}
for name, (got, expected) in checks.items():
    print(f"ok    {name}: {got!r}" if got == expected else f"WRONG {name}: {got!r}, not {expected!r}")
sys.exit(any(got != expected for got, expected in checks.values()))
