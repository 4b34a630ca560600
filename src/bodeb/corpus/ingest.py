"""The one full pass: a source -> documents -> drafts -> dialogues -> a `Store`, cached by content."""

import difflib
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from bodeb.corpus import formats
from bodeb.corpus.assembly import Placed, assemble, choose_speaker, cut_long_scripts
from bodeb.corpus.encoding import UnknownFormat
from bodeb.corpus.logs import backlog_chats
from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Draft, Reading, describe_entry
from bodeb.corpus.records import read_objects
from bodeb.corpus.sources import FileSource, resolve
from bodeb.corpus.splits import split_in_path
from bodeb.corpus.store import Store
from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir
from bodeb.support.terminal import progress_bar


@cache
def _readers_digest() -> str:
    """Part of the cache's key, so that no release serves what an older reader made."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class _Pass:
    def __init__(self, name: str, options: CorpusOptions) -> None:
        self.name = name
        self.reading = Reading(options)
        self.speakers: Counter[str] = Counter()
        self.all_are_questions = True
        self.files_by_split: Counter[str | None] = Counter()

    def assembled(self, drafts: Iterable[Draft], split: str | None) -> Iterator[Placed]:
        """One file's dialogues. If most of it cannot be read, the format is wrong or the file is damaged."""
        reading = self.reading
        reading.unreadable, reading.first_fault, reading.rows_read = 0, "", 0
        records = 0
        splits = set()
        for draft in drafts:
            records += 1
            if dialogue := assemble(draft, reading):
                splits.add(draft.split or split)
                yield draft.split or split, dialogue
        self.files_by_split.update(splits)
        records = max(records, reading.rows_read)
        if reading.unreadable > records:
            raise (BodebError if records else UnknownFormat)(
                f"{reading.first_fault}. In all, {reading.unreadable:,} of {reading.unreadable + records:,} "
                "records cannot be read. Repair the file, or name its layout with --format."
            )

    def files(self, source: FileSource) -> Iterator[Placed]:
        reading = self.reading
        refused: dict[str | None, UnknownFormat] = {}
        for inner_path, document in source.documents(reading):
            reading.name, reading.split = document.name, split_in_path(inner_path)
            skipped = deepcopy(reading.skipped)
            try:
                yield from self.assembled(formats.read(document, reading), reading.split)
            except UnknownFormat as refusal:
                if document.name == source.name:
                    raise
                refused.setdefault(reading.split, refusal)
                reading.skipped = skipped
                reading.skip("files in no known format (run on one alone to see why)", None)
        for drafts, split in backlog_chats(reading):
            yield from self.assembled(drafts, split)
        for split, first in refused.items():
            # A stray file may be passed over, but not the only one of its split, nor all of them.
            if not (self.files_by_split[split] if split else self.files_by_split.total()):
                raise first
        for unfinished in reading.waiting:
            raise BodebError(unfinished)

    def finished(self, dialogues: Iterable[Placed]) -> Iterator[Placed]:
        speaker = self.reading.options.speaker
        count = replies = kept = 0
        with progress_bar(counted=False) as progress:
            task = progress.add_task(f"Reading {self.name}", total=None)
            for split, dialogue in cut_long_scripts(dialogues, self.reading, self.name):
                self._count_speakers(dialogue.speakers or ())
                dialogue = choose_speaker(dialogue, speaker) if speaker else dialogue
                count += 1
                kept += sum(map(len, dialogue.turns))
                self.all_are_questions &= bool(dialogue.answers)
                replies += len(dialogue.replies)
                if count % 5000 == 0:
                    progress.update(task, description=f"Reading {self.name}: {count:,} conversations")
                yield split, dialogue
        if count and speaker and not replies:
            raise BodebError(self._no_such_speaker(speaker))
        if not replies:
            raise BodebError(self._nothing_to_predict())
        if self.reading.dropped > kept and self.reading.encodings and not self.reading.options.format:
            name = self.reading.formats.most_common(1)[0][0]
            skipped = "; ".join(describe_entry(entry, 1) for entry in self.reading.skipped.entries.values())
            raise BodebError(
                f"{self.name}: read as {name}, most of its text would be dropped: {skipped}. Name the right "
                f"layout with --format or the column flags, or pass --format {name} to accept this reading."
            )

    def _nothing_to_predict(self) -> str:
        message = f"{self.name} holds no conversation with a reply to predict."
        for entry in self.reading.skipped.entries.values():
            message += f" Skipped {describe_entry(entry, 1)}."
        message += " A conversation needs at least two turns, by different speakers."
        for layout in list(self.reading.layouts)[:1]:
            message += f" It was read as {layout}; flags such as --conversation-column change that."
        return message

    def _count_speakers(self, names: Iterable[str]) -> None:
        self.speakers.update(names)
        # A chat log has as many names as users, and only the frequent ones are ever shown.
        if len(self.speakers) > 50_000:
            self.speakers = Counter(dict(self.speakers.most_common(5000)))

    def _no_such_speaker(self, speaker: str) -> str:
        if not self.speakers:
            return f"{self.name} names no speakers. Use --speaker first or second, or --speaker-column."
        spellings = {name.casefold(): name for name in self.speakers}
        close = difflib.get_close_matches(speaker.casefold(), spellings, n=1)
        guess = f" Did you mean {spellings[close[0]]}?" if close and close[0] != speaker.casefold() else ""
        commonest = ", ".join(f"{name} ({count:,})" for name, count in self.speakers.most_common(10))
        return f"{self.name} has no replies by {speaker!r}.{guess} Its main speakers: {commonest}."

    def report(self) -> dict[str, Any]:
        reading = self.reading
        unnamed = self.files_by_split[None]
        return {
            "name": self.name,
            "formats": [name for name, _ in reading.formats.most_common()],
            "encodings": [name for name, _ in reading.encodings.most_common()],
            "layouts": list(reading.layouts)[:10],
            "speakers": dict(self.speakers.most_common(20)),
            "skipped": list(reading.skipped.entries.values()),
            "questions": self.all_are_questions,
            "notes": list(reading.notes.entries.values()),
            # Among many episodes, `the_test.txt` is only a title.
            "splits_are_meant": unnamed <= 2 * (self.files_by_split.total() - unnamed),
        }


def _with_name(store: Store, name: str) -> Store:
    """The same content may have been cached from another path, which the report's places would show."""
    cached_as = store.report["name"]
    for entry in store.report["skipped"] + store.report["notes"]:
        entry["places"] = [
            name + place.removeprefix(cached_as) if place.startswith(cached_as) else place
            for place in entry["places"]
        ]
    return store


def ingest(source: Any, options: CorpusOptions) -> tuple[str, Store]:
    """The source's name for messages, and its store."""
    root = cache_dir("corpora")
    name = "the given data"
    if isinstance(source, str | os.PathLike):
        name, source = resolve(source)
    run = _Pass(name, options)
    if not isinstance(source, FileSource):
        run.reading.name = name
        dialogues = run.assembled(read_objects(source, run.reading), None)
        return name, Store.build(root, None, run.finished(dialogues), run.report, options.mask_private)
    read_with = options.model_dump_json(exclude={"exclude_leaks", "resplit"})
    key = hashlib.sha256(f"{_readers_digest()} {source.digest()} {read_with}".encode()).hexdigest()[:32]
    if store := Store.find(root / key):
        return name, _with_name(store, name)
    return name, Store.build(root, key, run.finished(run.files(source)), run.report, options.mask_private)
