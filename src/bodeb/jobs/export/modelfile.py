"""Ollama's Modelfile, whose template is in Go's language: the chat template's markup, around each message."""

import json
import re
from dataclasses import asdict, replace
from typing import Any

from bodeb.jobs.export.sampling import SamplerDefaults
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
_OLLAMAS_WINDOW = 4096
"""Its default. It takes memory for the whole of a longer one, so that is the user's to ask for."""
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
    weights: str, tokenizer: Any, persona: str | None, ends: list[int], sampling: SamplerDefaults, window: int
) -> str:
    lines = [f"FROM ./{weights}", f'TEMPLATE """{_go_template(tokenizer)}"""']
    # Three quotes cannot be escaped. The template's opening has the persona too.
    if persona and '"""' not in persona:
        lines.append(f'SYSTEM """{persona.strip()}"""')
    stops = dict.fromkeys(tokenizer.decode([end]) for end in ends)
    lines += [f'PARAMETER stop "{stop}"' for stop in stops if stop and '"' not in stop]
    # Ollama's /v1 routes put a temperature of 1 in place of the file's, and leave its top-k alone.
    values = asdict(sampling if sampling.temperature else replace(sampling, top_k=1))
    values |= {"num_ctx": window} if window < _OLLAMAS_WINDOW else {}
    return "\n".join([*lines, *(f"PARAMETER {name} {value:g}" for name, value in values.items()), ""])
