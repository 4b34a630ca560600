"""What a CORPUS argument stands for: a file or folder, a known name, or a Hugging Face dataset."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from bodeb.corpus.options import CorpusOptions
from bodeb.corpus.reading import Reading
from bodeb.corpus.sources.archives import natural_order, unpacked
from bodeb.corpus.sources.document import Document
from bodeb.corpus.sources.downloads import KNOWN, fetch_known
from bodeb.support.errors import BodebError

_HASHED_EVERY_TIME = 64 * 2**20
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|__MACOSX|__pycache__|~\$)")
_NOT_CONVERSATIONS = re.compile(
    r"(?i)(?:^|/)(?:(?:readme|licen[cs]e|copying|changelog|citation)(?:\.\w+)?|dataset_\w+\.json"
    r"|dialogues_(?:act|emotion|topic)\w*\.txt|movie_\w+_metadata\.\w+|raw_script_urls\.\w+"
    r"|(?:channels|groups|dms|mpims|integration_logs|user|projects|memories|message_feedback|model_comparisons)\.json"
    r"|chat\.html|shared_conversations\.json"
    r"|[^/]*\.(?:py|ipynb|sh|css|js|pdf|png|jpe?g|gif|web[pm]|wav|ogg|opus|mp[34]|vcf|lock|ya?ml|toml))$"
)
_IN_AN_EXPORT = re.compile(
    r"(.*?)(?:(?<![^/])(?:conversations(?:-\d+)?\.json|result\.json|_chat\.txt|[^/]+/\d{4}-\d\d-\d\d\.json"
    r"|(?:your_\w+/)?messages/\w+/[^/]+/message_1\.json|(?:Takeout|Google AI Studio)/.*)"
    r"|(?<=\.zip/)[^/]*WhatsApp[^/]*\.txt)"
)
"""Where apps put their chats, after the folder that is the export."""
_HUB_ID = re.compile(r"(?:hf:)?([A-Za-z0-9][\w.-]*/[\w.-]+)(?::([\w.-]+))?")
_FILE_SUFFIX = re.compile(r"(?i)\.(?:jsonl?|ndjson|[ct]sv|txt|xlsx?|parquet|zip|t?gz|tar|bz2|xz)$")


class GivenData(NamedTuple):
    """Python objects, or a Hugging Face dataset."""

    name: str
    items: Any


class FileSource:
    """A file or a folder, as a stream of plain documents."""

    def __init__(self, path: Path, name: str, *, is_known: bool = False) -> None:
        self.path, self.name, self.is_known = path, name, is_known
        self._content = path.read_bytes() if path.is_fifo() else path  # A pipe can be read only once.

    def _files(self) -> Iterator[tuple[str, str, Path | bytes]]:
        """Each one's path within the source, which may name a split, its name and its content, in a fixed order."""
        if self.path.is_dir():
            for file in _files_in(self.path, set()):
                yield (path := file.relative_to(self.path).as_posix()), f"{self.name}/{path}", file
            return
        yield self.path.name, self.name, self._content
        for one, other in permutations(("movie_lines", "movie_conversations")):  # Cornell's two files
            if (
                one in self.path.name
                and (file := self.path.parent / self.path.name.replace(one, other)).is_file()
            ):
                yield file.name, str(file), file

    def _walk(
        self, options: CorpusOptions, is_wanted: Callable[[str, str], bool]
    ) -> Iterator[tuple[str, Document]]:
        for path, name, content in self._files():
            if name == self.name or is_wanted(path, name):
                yield from unpacked(Document(content, name, options), path, is_wanted)

    def documents(self, reading: Reading) -> Iterator[tuple[str, Document]]:
        def is_wanted(path: str, name: str) -> bool:
            if _NOT_CONVERSATIONS.search(path) and not _HIDDEN.search(path):
                reading.notes.add("other files left out", name)
                return False
            return not _HIDDEN.search(path)

        for path, document in self._walk(reading.options, is_wanted):
            reading.name = document.name
            yield path, document

    def export_folders(self, options: CorpusOptions, is_chat: Callable[[Document], bool]) -> set[str]:
        """The paths within the source that are an app's export, where documents and notes lie beside its chats."""

        def may_be_chat(path: str, name: str) -> bool:
            return bool(_IN_AN_EXPORT.fullmatch(name) or name.endswith((".zip", ".tgz", ".tar.gz")))

        folders: set[str] = set()
        for path, document in self._walk(options, may_be_chat):
            if (found := _IN_AN_EXPORT.fullmatch(path)) and found[1] not in folders and is_chat(document):
                folders.add(found[1])
        return folders

    def digest(self) -> str:
        """Of the content; and, once reading more of it would be slow, of the files' sizes and timestamps."""
        digest, size = hashlib.sha256(), 0
        for path, _, content in self._files():
            if isinstance(content, Path):
                status = content.stat()
                size += max(status.st_size, 4096)
                stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                content = ascii(stamp).encode() if size > _HASHED_EVERY_TIME else content.read_bytes()
            digest.update(ascii(path).encode() + hashlib.sha256(content).digest())
        return digest.hexdigest()


def _files_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    shown = (path for path in folder.iterdir() if not _HIDDEN.search(path.name))
    for path in sorted(shown, key=lambda path: (path.is_dir(), natural_order(path.name))):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            yield from _files_in(path, visited)


def _dataset(name: str, load: Callable[[Any], Any]) -> GivenData:
    try:
        import datasets
    except ImportError:
        raise BodebError(
            f"{name} is no ordinary file or folder. To read it as a Hugging Face dataset, run: pip install datasets"
        ) from None
    try:
        return GivenData(name, load(datasets))
    except Exception as error:  # The library has no common base for network, access and format errors.
        raise BodebError(
            f"{name} is no ordinary file or folder, and did not load as a Hugging Face dataset ({error}). "
            "Check the spelling and the connection; choose a configuration with OWNER/NAME:CONFIG."
        ) from None


def resolve(source: Any) -> FileSource | GivenData:
    """What exists on disk comes before a name."""
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, FileSource | GivenData) else GivenData("the given data", source)
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown user)
    if name and os.path.exists(path):  # noqa: PTH110 (Path's own raises on a name that is too long)
        if (path / "dataset_dict.json").is_file() or any(path.glob("data-*-of-*.arrow")):
            return _dataset(str(path), lambda datasets: datasets.load_from_disk(str(path)))
        return FileSource(path, str(path))
    if isinstance(source, str):
        if (known := re.sub("[-_]", "", name.lower())) in KNOWN:
            return FileSource(fetch_known(known), known, is_known=True)
        hub = _HUB_ID.fullmatch(name)
        # `data/chats` with a folder `data` here is a slip of the keyboard, not a dataset's id.
        if hub and (name.startswith("hf:") or not (_FILE_SUFFIX.search(name) or path.parent.is_dir())):
            return _dataset(name, lambda datasets: datasets.load_dataset(*hub.groups()))
    raise BodebError(
        f"{name[:200] or 'An empty path'}: no such file or folder. A corpus is a path, a Hugging Face "
        f"dataset (hf:OWNER/NAME), or one of {', '.join(KNOWN)}."
    )
