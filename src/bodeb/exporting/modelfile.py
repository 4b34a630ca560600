"""Ollama's Modelfile, whose template is in Go's language: the chat template's markup, around each message."""

import json
import re
from dataclasses import asdict
from typing import Any

from bodeb.exporting.sampling import Sampling
from bodeb.support.terminal import log

# A last message from the assistant is continued.
_GO_TEMPLATE = """\
{{ if .System }}{{ BEFORE_SYSTEM }}{{ .System }}{{ AFTER_SYSTEM }}{{ else }}{{ OPENING }}{{ end }}
{{ $last := "" }}
{{ range $at, $message := .Messages }}
{{ if eq .Role "user" }}
{{ if $last }}{{ AFTER_REPLY }}{{ end }}{{ .Content }}{{ $last = .Role }}
{{ else if eq .Role "assistant" }}
{{ if eq (len (slice $.Messages $at)) 1 }}{{ BEFORE_NEW_REPLY }}{{ else }}{{ BEFORE_REPLY }}{{ end }}
{{ .Content }}{{ $last = .Role }}
{{ end }}
{{ end }}
{{ if eq $last "user" }}{{ BEFORE_NEW_REPLY }}{{ end }}
"""
_PLACE = "\ue000"


def _markup(tokenizer: Any, *roles: str) -> list[str]:
    messages = [{"role": role, "content": _PLACE} for role in roles]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True).split(_PLACE)


def _go_template(tokenizer: Any) -> str:
    opening, *between = _markup(tokenizer, "user", "assistant", "user")
    before_system, after_system, *others = _markup(tokenizer, "system", "user", "assistant", "user")
    if others != between:
        log.warning("this chat template moves the system prompt, and the Modelfile's keeps it at the start.")
        before_system, after_system = _markup(tokenizer, "system", "user")[:2]
    names = ("BEFORE_SYSTEM", "AFTER_SYSTEM", "OPENING", "BEFORE_REPLY", "AFTER_REPLY", "BEFORE_NEW_REPLY")
    pieces = dict(zip(names, (before_system, after_system, opening, *between), strict=True))
    # As string literals on one line, in which no text can end the template or the Modelfile's quotes.
    return re.sub(
        "|".join(names),
        lambda name: json.dumps(pieces[name[0]], ensure_ascii=False),
        _GO_TEMPLATE.replace("\n", ""),
    )


def modelfile(
    weights: str, tokenizer: Any, persona: str | None, ends: list[int], sampling: Sampling, window: int
) -> str:
    lines = [f"FROM ./{weights}", f'TEMPLATE """{_go_template(tokenizer)}"""']
    if (
        persona and '"""' not in persona
    ):  # which cannot be escaped. The template's opening has the persona too
        lines.append(f'SYSTEM """{persona.strip()}"""')
    stops = dict.fromkeys(tokenizer.decode([end]) for end in ends)
    lines += [f'PARAMETER stop "{stop}"' for stop in stops if stop and '"' not in stop]
    lines += [f"PARAMETER {name} {value:g}" for name, value in asdict(sampling).items()]
    return "\n".join([*lines, f"PARAMETER num_ctx {window}", ""])
