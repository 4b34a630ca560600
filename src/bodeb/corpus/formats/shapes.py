"""Records that are known by their keys, wherever they are found: in an export, on the Hub or in a list."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from bodeb.corpus.formats.questions import asked
from bodeb.corpus.formats.times import as_moment
from bodeb.corpus.formats.turns import spoken
from bodeb.corpus.formats.values import as_text
from bodeb.corpus.reading import MEDIA, NOTICE, REASONING, REJECTED, TOOL, Turn

_ENTITY = re.compile(r'\ue200(?:entity|product)\ue202\["[^"]*", ?"((?:[^"\\]|\\.)*)".*?\ue201')
"""ChatGPT wraps a name that it links. Unlike a citation, the name is part of the sentence."""
_CITATION = re.compile(" ?(?:\ue200.*?\ue201|【[^】]*†[^】]*】)")
_TOOL_BLOCK = re.compile(r"\n?```\nThis block is not supported on your current device yet\.\n```\n?")
_PROMPTED = re.compile(r"\A(?:(?:Prompted|Asked|Said)\s|[^:：\n]{1,30}(?::\s|：))")
"""Takeout's word for the act, which in other languages ends in a colon."""

Conversations = Iterator[tuple[str, list[Turn]]]
"""Each one's id and turns."""


def _kept_branch(nodes: dict[str, Any], last: str | None, parent: str) -> tuple[list[Any], list[Turn]]:
    """The path to the last message, and an aside for each one that was regenerated or edited away."""
    rest, path = dict(nodes), []
    while last in rest:
        path.append(rest.pop(last))
        last = path[-1].get(parent)
    return path[::-1], [Turn(None, "", aside=REJECTED)] * len(rest)


def _chatgpt(record: Any) -> Conversations:
    last = record.get("current_node") or list(record["mapping"])[-1]
    path, turns = _kept_branch(record["mapping"], last, "parent")
    for message in filter(None, (node.get("message") for node in path)):
        role, content = message["author"]["role"], message["content"]
        is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
        if content.get("content_type") in ("thoughts", "reasoning_recap"):
            turns.append(Turn(role, "", aside=REASONING))
        elif role == "tool" or (message.get("recipient") or "all") != "all":
            turns.append(Turn(role, "", aside=TOOL))
        elif "context" not in str(content.get("content_type")) and not is_hidden:
            for turn in spoken(role, content.get("parts") or []):
                turns.append(turn._replace(text=_CITATION.sub("", _ENTITY.sub(r"\1", turn.text))))
    yield as_text(record.get("conversation_id") or record.get("id")), turns


def _claude(record: Any) -> Conversations:
    messages = list(filter(None, record["chat_messages"]))
    if all(message.get("created_at") for message in messages):
        # A question and its answer often have one time.
        ranks: defaultdict[Any, Iterator[int]] = defaultdict(count)

        def place(message: Any) -> tuple[Any, ...]:
            time, sender = message["created_at"], message["sender"]
            return as_moment(time), next(ranks[time, sender]), sender != "human"

        messages.sort(key=place)
    turns: list[Turn] = []
    if any(message.get("parent_message_uuid") for message in messages):
        last = record.get("current_leaf_message_uuid") or messages[-1]["uuid"]
        messages, turns = _kept_branch({each["uuid"]: each for each in messages}, last, "parent_message_uuid")
    for message in messages:
        parts = spoken(message["sender"], message.get("content") or [])
        # Beside parts that are not speech, `text` repeats them.
        text = "" if parts[0].aside else _TOOL_BLOCK.sub("\n", as_text(message.get("text")))
        turns += [Turn(message["sender"], text)] if text else parts
    yield "chat_messages", turns  # Ids are in the fingerprint, and stored models were trained with this one.


def _ai_studio(record: Any) -> Conversations:
    turns = [Turn("system", as_text(record.get("systemInstruction")))]
    for chunk in record["chunkedPrompt"].get("chunks", ()):
        turns += spoken(chunk["role"], [chunk]) if "text" in chunk else [Turn(None, "", aside=MEDIA)]
    yield "", turns


def _gemini_activity(record: Any) -> Conversations:
    """Takeout does not say which prompts were one chat, so each stands alone."""
    from inscriptis import get_text  # slow to import

    answer = "\n".join(get_text(item["html"]) for item in record.get("safeHtmlItem") or ())
    said = [Turn("user", _PROMPTED.sub("", record["title"])), Turn("assistant", answer)]
    yield "", said if answer else [Turn(None, "", aside=NOTICE)]


def _open_assistant(record: Any) -> Conversations:
    def branches(node: Any, above: list[Turn]) -> Iterator[list[Turn]]:
        path = [*above, Turn(node["role"], as_text(node["text"]))]
        replies = [reply for reply in node.get("replies") or () if not reply.get("deleted")]
        for reply in replies:
            yield from branches(reply, path)
            path = [turn._replace(scored=False) for turn in path]  # A shared turn is scored once.
        if not replies:
            yield path

    return ((as_text(record["message_tree_id"]), turns) for turns in branches(record["prompt"], []))


def _abcd(record: Any) -> Conversations:
    said = record["original"]
    turns = [Turn(str(who), as_text(text), aside=NOTICE * (who == "action")) for who, text in said]
    yield as_text(record["convo_id"]), turns


def _squad(record: Any) -> Conversations:
    for item in record["qas"]:
        yield as_text(item.get("id")), list(asked([(item["question"], item["answers"])], record["context"]))


def _coqa(record: Any) -> Conversations:
    people = [record["answers"], *(record.get("additional_answers") or {}).values()]
    if isinstance(people[0], Mapping):  # As the Hub has it.
        exchanges = list(zip(record["questions"], people[0]["input_text"], strict=True))
    else:
        columns = ([item["input_text"] for item in each] for each in (record["questions"], *people))
        exchanges = [(question, answers) for question, *answers in zip(*columns, strict=True)]
    yield as_text(record.get("id")), list(asked(exchanges, record["story"]))


class Shape(NamedTuple):
    name: str
    keys: set[str]
    read: Callable[[Any], Conversations]


CHATBOTS = (
    Shape("ChatGPT export", {"mapping", "title"}, _chatgpt),
    Shape("ChatGPT export", {"mapping", "current_node"}, _chatgpt),
    Shape("Claude export", {"chat_messages", "uuid"}, _claude),
    Shape("Google AI Studio", {"chunkedPrompt"}, _ai_studio),
    Shape("Gemini in Takeout", {"header", "time", "safeHtmlItem"}, _gemini_activity),
)
_SHAPES = (
    *CHATBOTS,
    Shape("Gemini in Takeout", {"header", "title", "time", "products"}, _gemini_activity),
    Shape("OpenAssistant trees", {"message_tree_id", "prompt"}, _open_assistant),
    Shape("ABCD", {"convo_id", "original"}, _abcd),
    Shape("SQuAD", {"context", "qas"}, _squad),
    Shape("CoQA", {"story", "questions", "answers"}, _coqa),
)


@lru_cache(maxsize=1024)
def shape_of(keys: tuple[Any, ...]) -> Shape | None:
    return next((shape for shape in _SHAPES if shape.keys.issubset(keys)), None)
