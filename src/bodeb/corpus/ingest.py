"""The one full pass: a source -> documents -> drafts -> dialogues -> a `Store`, cached by content."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from bodeb.corpus import formats
from bodeb.corpus.assembly import assemble, choose_speaker, cut_long_scripts
from bodeb.corpus.formats.containers import object_records
from bodeb.corpus.formats.messengers import backlog_chats
from bodeb.corpus.formats.records import RecordParser
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.prompts import read_prompts
from bodeb.corpus.reading import RawDialogue, Reading, describe_entry
from bodeb.corpus.sources.document import UnknownFormat
from bodeb.corpus.sources.files import FileSource, GivenData, resolve
from bodeb.corpus.splits import Placed, split_in_path
from bodeb.corpus.store import Store, cached_store
from bodeb.support.errors import BodebError, did_you_mean
from bodeb.support.terminal import progress_bar


@cache
def _readers_digest() -> str:
    """Part of the cache's key, so that no release serves what an older reader made."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _assembled(drafts: Iterable[RawDialogue], reading: Reading) -> Iterator[Placed]:
    """One file's dialogues. If most of it cannot be read, the format is wrong or the file is damaged."""
    reading.unreadable, reading.first_fault, reading.rows_read = 0, "", 0
    records, splits = 0, set()
    for draft in drafts:
        records += 1
        for dialogue in assemble(draft, reading):
            splits.add(split := draft.split or reading.split)
            yield split, dialogue
    reading.files_by_split.update(splits)
    if reading.unreadable > (records := max(records, reading.rows_read)):
        raise (BodebError if records else UnknownFormat)(
            f"{reading.first_fault}. In all, {reading.unreadable:,} of {reading.unreadable + records:,} "
            "records cannot be read. Repair the file, or name its layout with --format."
        )


def _in_files(source: FileSource, reading: Reading) -> Iterator[Placed]:
    refused: dict[str | None, UnknownFormat] = {}
    exports = tuple(source.export_folders(reading.options, formats.is_an_apps_chat))
    for inner_path, document in source.documents(reading):
        reading.split, skipped = split_in_path(inner_path), deepcopy(reading.skipped)
        if inner_path.startswith(exports) and not formats.is_an_apps_chat(document):
            reading.skip("files in an app's export that are not its chats (move your own out of it)")
            continue
        try:
            yield from _assembled(formats.read(document, reading), reading)
        except UnknownFormat as refusal:
            refused.setdefault(reading.split, refusal)
            reading.skipped = skipped
            reading.skip("files in no known format (run on one alone to see why)")
    for drafts in backlog_chats(reading):
        yield from _assembled(drafts, reading)
    for split, first in refused.items():
        # A stray file may be passed over, but not the only one of its split, nor all of them.
        if not (reading.files_by_split[split] if split else reading.files_by_split.total()):
            raise first
    for unfinished in reading.waiting:
        raise BodebError(unfinished)


def _in_objects(source: GivenData, reading: Reading) -> Iterator[Placed]:
    reading.formats["python"] += 1
    for _, records in groupby(object_records(source.items), lambda record: record.split):
        yield from _assembled(RecordParser(reading).read(records), reading)


def _dialogues(
    source: FileSource | GivenData, options: CorpusOptions, report: dict[str, Any]
) -> Iterator[Placed]:
    """After the last of them, `report` holds what the pass found."""
    name, reading, speakers = source.name, Reading(options, source.name), Counter[str]()
    read = _in_files(source, reading) if isinstance(source, FileSource) else _in_objects(source, reading)
    kept, has_reply, are_questions = 0, False, True
    with progress_bar() as bar:
        for split, whole in bar.track(cut_long_scripts(read, reading, name), description=f"Reading {name}"):
            speakers.update(whole.speakers)
            if len(speakers) > 50_000:  # A chat log has as many as users, and only the frequent are shown.
                speakers = Counter(dict(speakers.most_common(5000)))
            dialogue = choose_speaker(whole, options.speaker) if options.speaker else whole
            kept += sum(map(len, dialogue.turns))
            has_reply = has_reply or bool(dialogue.replies)
            are_questions &= bool(dialogue.answers)
            yield split, dialogue
    if kept and options.speaker and not has_reply:
        commonest = ", ".join(f"{each} ({count:,})" for each, count in speakers.most_common(10))
        raise BodebError(
            f"{name} has no replies by {options.speaker!r}.{did_you_mean(options.speaker, speakers)} Its main "
            f"speakers: {commonest or 'none is named. Use --speaker first or second, or --speaker-column'}."
        )
    skipped = "; ".join(describe_entry(entry, 1) for entry in reading.skipped.values()) or "nothing"
    taken_for = [each for each, _ in reading.formats.most_common()]
    if not has_reply:
        hint = " It was read as {}; flags such as --conversation-column change that." * bool(reading.layouts)
        raise BodebError(
            f"{name} holds no conversation with a reply to predict, which takes two turns by different "
            f"speakers. Skipped {skipped}.{hint.format(*reading.layouts)}"
        )
    if reading.dropped > kept and reading.encodings and not options.format:
        raise BodebError(
            f"{name}: read as {taken_for[0]}, most of its text would be dropped: {skipped}. Name the right "
            f"layout with --format or the column flags, or pass --format {taken_for[0]} to accept this reading."
        )
    report |= {
        "formats": taken_for,
        "encodings": [each for each, _ in reading.encodings.most_common()],
        "layouts": list(reading.layouts)[:10],
        "speakers": dict(speakers.most_common(20)),
        "skipped": list(reading.skipped.values()),
        "questions": are_questions,
        "notes": list(reading.notes.values()),
        # Among many episodes, `the_test.txt` is only a title.
        "splits_are_meant": 3 * reading.files_by_split[None] <= 2 * reading.files_by_split.total(),
    }


def ingest(given: Any, options: CorpusOptions) -> Store:
    source, key = resolve(given), None
    if isinstance(source, FileSource):
        flags = options.model_dump_json(exclude={"exclude_leaks", "resplit"})
        read = _readers_digest(), source.name, source.digest(), flags
        key = hashlib.sha256(ascii(read).encode()).hexdigest()[:32]
    try:
        store = cached_store(key, partial(_dialogues, source, options), options.mask_private)
    except BodebError as refusal:
        prompts = None
        with suppress(BodebError):
            prompts = read_prompts(source, options)
        if not prompts:
            raise
        raise BodebError(
            f"{source.name} holds only prompts, with no replies to learn. `bodeb generate MODEL FILE --out "
            f"data.jsonl` writes some. If it is meant as conversations: {refusal}"
        ) from None
    store.source = source
    return store
