"""A model's `Profile`, from its replies to the bundled examples. It takes seconds, and is kept in the cache."""

import contextlib
import hashlib
import tomllib
from collections import deque
from collections.abc import Callable
from importlib.resources import files

import regex
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from bodeb.engine.profile import Profile, always_open, fit_probe
from bodeb.engine.scheduler import Scheduler
from bodeb.models.protocol import Line
from bodeb.models.rendering import Renderer
from bodeb.support.errors import BodebError
from bodeb.support.files import atomic_path, cache_dir

_EXAMPLES = (files("bodeb.replying") / "examples.toml").read_text(encoding="utf-8")
_REPLY_TOKENS = 14
_COMMON_SHARE = 0.012
"""So much of the vocabulary is taken for function words and stock phrases: about 600 tokens of 50,000."""
_VERSION = 1


def _replies(scheduler: Scheduler, lines: list[Line]) -> tuple[Tensor, Tensor]:
    """Writes each line greedily. Returns its first logits, and each token's highest log-probability at any step."""
    runner, waiting, running = scheduler.runner, deque(lines), list[Line]()
    first: dict[Line, Tensor] = {}
    highest: dict[Line, Tensor] = {}
    try:
        while waiting or running:
            while waiting and len(running) < scheduler.batch_size and runner.admit([waiting[0]]):
                running.append(waiting.popleft())
            if not running:
                raise BodebError("the cache is too full to profile the model. Raise --cache-memory.")
            for line, logits in runner.advance(running).items():
                first.setdefault(line, logits.float().cpu().clone())
                log_p = logits.float().log_softmax(0).cpu()
                highest[line] = log_p.maximum(highest.get(line, log_p))
                line.tokens.append(int(logits.argmax()))
                if (
                    len(line.tokens) == line.most_tokens
                    or line.tokens[-1] in scheduler.sampler.vocabulary.ends
                ):
                    running.remove(line)
                    runner.release(line)
    finally:
        for line in running:
            runner.release(line)
    return torch.stack([first[line] for line in lines]), torch.stack([highest[line] for line in lines])


def _upper_quartile(values: Tensor) -> Tensor:
    """Over the conversations, so that no one's own topic counts."""
    return values.kthvalue(1 + len(values) * 3 // 4, 0).values


def _measure(
    scheduler: Scheduler, renderer: Renderer, lines: list[Line], is_open: list[bool], texts: list[str]
) -> dict[str, Tensor]:
    first, highest = _replies(scheduler, lines)
    opening = _upper_quartile(first.log_softmax(1))
    usual = _upper_quartile(highest[[line.most_tokens > 1 for line in lines]])
    common = usual > usual.kthvalue(int(len(usual) * (1 - _COMMON_SHARE))).values
    # A letter or two that is common, but never seen standing alone, is the start of many rarer words.
    seen = set(
        regex.findall(r"\w+", " ".join([_EXAMPLES, *(renderer.decode(line.tokens) for line in lines)]))
    )
    words = [text.strip() for text in texts]
    is_word = torch.tensor([word[:1].isalnum() for word in words])
    rare_start = torch.tensor([word.isdigit() or (len(word) <= 2 and word not in seen) for word in words])
    return {
        "specific": is_word & (~common | rare_start),
        "opening": opening,
        # A model with no chat template was not taught to answer, and a probe could only learn the questions' look.
        "probe": fit_probe(first, is_open) if renderer.style == "chat" else always_open(len(texts)),
    }


@torch.inference_mode()
def profile_of(
    scheduler: Scheduler, renderer: Renderer, encode: Callable[[list[str], int], list[int]]
) -> Profile:
    """`encode` gives a conversation's ids, leaving room for so many more."""
    examples = [(text, kind == "open") for kind, texts in tomllib.loads(_EXAMPLES).items() for text in texts]
    prompts = [encode(text.split(" | "), _REPLY_TOKENS) for text, _ in examples]
    size = len(scheduler.sampler.vocabulary.visible)
    texts = (renderer.token_texts(spaced=True) + [""] * size)[:size]
    # One prompt's logits tell models apart, whatever their names, and whatever their weights' type.
    witness = _replies(scheduler, [Line(prompts[0], 0, 0.0, 1)])[0][0]
    name = hashlib.sha256(repr((_VERSION, prompts, witness.topk(min(size, 32)).indices.tolist())).encode())
    found: dict[str, Tensor] = {}
    with contextlib.suppress(OSError, SafetensorError):
        found = load_file(cache_dir("profiles") / name.hexdigest())
    if not found or not torch.allclose(found["witness"], witness, rtol=0, atol=2e-3):
        # Half of the replies are written out, which is enough to show the common words.
        lines = [Line(ids, 0, 0.0, 1 if at % 2 else _REPLY_TOKENS) for at, ids in enumerate(prompts)]
        found = _measure(scheduler, renderer, lines, [is_open for _, is_open in examples], texts)
        with contextlib.suppress(OSError), atomic_path(cache_dir("profiles") / name.hexdigest()) as scratch:
            save_file(found | {"witness": witness}, scratch)
    probe = found["probe"].to(scheduler.sampler.vocabulary.visible.device)
    return Profile(texts, found["specific"].tolist(), found["opening"].tolist(), probe)
