"""A corpus as `messages` JSON Lines, which reads back to the same dialogues, splits and scored turns."""

import json
import re
from pathlib import Path
from typing import Any

from bodeb.corpus.corpus import Corpus
from bodeb.corpus.dialogue import Dialogue
from bodeb.support.files import atomic_path


def _as_messages(dialogue: Dialogue) -> list[dict[str, Any]]:
    """Roles alternate, as chat templates require. A speaker's own name goes in `name`."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": dialogue.system}] * bool(dialogue.system)
    speakers, replies = dialogue.speakers or (), set(dialogue.replies)
    has_roles = set(speakers) == {"user", "assistant"}
    for position, text in enumerate(dialogue.turns):
        role = speakers[position] if has_roles else ("user", "assistant")[position % 2]
        message: dict[str, Any] = {"role": role, "content": text}
        if speakers and not has_roles:
            message["name"] = speakers[position]
        if position and position not in replies:
            message["weight"] = 0
        if dialogue.answers and dialogue.answers[position]:
            message["answers"] = dialogue.answers[position]
        messages.append(message)
    return messages


def write_messages(corpus: Corpus, target: Path) -> int:
    """Write every split, and return the number of dialogues."""
    with atomic_path(target) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        for split in corpus.splits:
            for dialogue in corpus.dialogues(split):
                record = {"id": dialogue.id, "split": split, "messages": _as_messages(dialogue)}
                line = json.dumps(record, ensure_ascii=False)
                # Some readers break lines at these three, which JSON leaves bare.
                print(re.sub("[\x85\u2028\u2029]", lambda mark: f"\\u{ord(mark[0]):04x}", line), file=file)
    return sum(len(corpus.rows(split)) for split in corpus.splits)
