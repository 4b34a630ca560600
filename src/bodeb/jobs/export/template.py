"""A chat template that gives other runtimes the ids that `Renderer` gives here."""

import json
from typing import Any

from jinja2 import TemplateError

from bodeb.models.chat_template import ChatTemplate, reasoning_closed, undated
from bodeb.models.rendering import Conversation, Renderer
from bodeb.support.terminal import log

_EOS = """\
{%- for message in messages if message['role'] != 'system' or message['content'] | trim -%}
{{- (message['content'] | trim) + eos_token -}}
{%- endfor -%}
"""
# A tab or a line break inside a turn would end it, so each run of them becomes one space.
_TABS = """\
{{- '\\n' -}}
{%- for message in messages if message['role'] != 'system' or message['content'] | trim -%}
{%- set lines = message['content'].replace('\\t', '\\n').replace('\\r', '\\n').split('\\n') -%}
{{- lines | map('trim') | select | join(' ') -}}
{{- '\\n' if loop.last and not add_generation_prompt else '\\t' -}}
{%- endfor -%}
"""
_PERSONA = """\
{%- if messages[0]['role'] != 'system' -%}
{%- set messages = [{'role': 'system', 'content': PERSONA}] + messages -%}
{%- endif -%}
"""
_WITHOUT_SYSTEM_ROLE = """\
{%- if messages[0]['role'] == 'system' -%}
{%- set opening = messages[0]['content'] + '\\n\\n' + messages[1]['content'] -%}
{%- set messages = [{'role': 'user', 'content': opening}] + messages[2:] -%}
{%- endif -%}
"""
_NO_THINKING = "{%- set enable_thinking = enable_thinking | default(false) -%}\n"
_PROBE = ["Hello, how are you?", "Fine. And you?", "not bad, 2 days off"]


def chat_template(tokenizer: Any, renderer: Renderer, persona: str | None) -> str:
    """`persona` stands wherever a conversation has no system message."""
    persona = (persona or "").strip()
    opening = _PERSONA.replace("PERSONA", json.dumps(persona, ensure_ascii=False)) if persona else ""
    if renderer.style == "chat":
        own = undated(tokenizer.get_chat_template())
        own = _NO_THINKING + own if "enable_thinking" in own else own
        prompt = ChatTemplate.apply(tokenizer, [{"role": "user", "content": ""}], True)
        if renderer.version > 1 and (closing := reasoning_closed(prompt)):
            own += f"{{%- if add_generation_prompt -%}}{{{{- {json.dumps(closing)} -}}}}{{%- endif -%}}"
        candidates = [opening + own, opening + _WITHOUT_SYSTEM_ROLE + own]
    else:
        opening += "{{- bos_token -}}\n" * len(renderer.bos)
        candidates = [opening + (_TABS if renderer.style == "tabs" else _EOS)]
    for template in candidates:
        if all(_agrees(template, tokenizer, renderer, persona, system) for system in (None, "Be kind.")):
            return template
    log.warning(
        "this tokenizer splits the template's text differently from bodeb, which encodes each turn alone. "
        "Replies in other runtimes may differ."
    )
    return candidates[0]


def _agrees(template: str, tokenizer: Any, renderer: Renderer, persona: str, system: str | None) -> bool:
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(_PROBE)]
    try:
        theirs = tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True)
    except TemplateError:
        return False
    (ours,) = renderer.render([Conversation(_PROBE, system or persona, awaits_reply=True)])
    return bool(theirs["input_ids"] == ours.ids.tolist())
