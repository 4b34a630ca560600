"""What a CORPUS argument stands for: a file or folder, a known name, or a Hugging Face dataset."""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bodeb.corpus.archives import Unpacker, natural_order
from bodeb.corpus.downloads import KNOWN, fetch_known
from bodeb.corpus.encoding import Document
from bodeb.corpus.extras import require
from bodeb.corpus.formats.cornell import companion_of
from bodeb.corpus.reading import Reading
from bodeb.corpus.splits import split_in_path
from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir, write_text

_HASHED_EVERY_TIME = 64 * 2**20
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|__MACOSX|__pycache__|~\$)")
_NOT_CONVERSATIONS = re.compile(
    r"(?i)(?:^|/)(?:(?:readme|licen[cs]e|copying|changelog|citation)(?:\.\w+)?|dataset_\w+\.json"
    r"|dialogues_(?:act|emotion|topic)\w*\.txt|movie_\w+_metadata\.\w+|raw_script_urls\.\w+"
    r"|(?:channels|groups|dms|mpims|integration_logs|user|projects|message_feedback|model_comparisons)\.json"
    r"|chat\.html|shared_conversations\.json"
    r"|[^/]*\.(?:py|ipynb|sh|css|js|pdf|png|jpe?g|gif|web[pm]|wav|ogg|opus|mp[34]|vcf|lock|ya?ml|toml))$"
)
_HUB_ID = re.compile(r"(?:hf:)?([A-Za-z0-9][\w.-]*/[\w.-]+)(?::([\w.-]+))?")
_FILE_SUFFIX = re.compile(r"(?i)\.(?:jsonl?|ndjson|[ct]sv|txt|xlsx?|parquet|zip|t?gz|tar|bz2|xz)$")


class FileSource:
    """A file or a folder, as a stream of plain documents."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.lone = None if path.is_dir() else Document(path, name)

    def _files(self) -> Iterator[tuple[str, Path | bytes]]:
        """Paths within the source, which may name a split, and their content, in a fixed order."""
        if self.lone:
            yield self.path.name, self.lone.content
            if companion := companion_of(self.path):
                yield companion.name, companion
            return
        visited = set()
        for folder, folders, files in os.walk(self.path, onerror=_raise, followlinks=True):
            visited.add(Path(folder).resolve())
            unvisited = (name for name in folders if Path(folder, name).resolve() not in visited)
            folders[:] = sorted((name for name in unvisited if not _HIDDEN.search(name)), key=natural_order)
            within = Path(folder).relative_to(self.path)
            for name in sorted(files, key=natural_order):
                if not _HIDDEN.search(name) and (path := Path(folder, name)).is_file():
                    yield (within / name).as_posix(), path

    def documents(self, reading: Reading) -> Iterator[tuple[str, Document]]:
        def is_wanted(path: str, name: str) -> bool:
            if _NOT_CONVERSATIONS.search(path) and not _HIDDEN.search(path):
                reading.notes.add("other files left out", name)
                return False
            return not _HIDDEN.search(path)

        for path, content in self._files():
            if self.lone:
                name = self.name if path == self.path.name else str(content)
            elif not is_wanted(path, name := f"{self.name}/{path}"):
                continue
            # Telling its format opens a file several times, which is slow in a folder of many small ones.
            if isinstance(content, Path) and content.stat().st_size < 2**20:
                content = content.read_bytes()
            document = Document(content, name, reading.options)
            yield from Unpacker(document, is_wanted).walk(document, path)

    def digest(self) -> str:
        """A digest of the content. A large source is read again only if a size or a timestamp has changed."""
        stamp, size = hashlib.sha256(os.fsencode(self.path.resolve())), 0
        for path, content in self._files():
            if isinstance(content, Path):
                status = content.stat()
                size += max(status.st_size, 4096)
                stamp.update(ascii((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        memo = cache_dir("corpora") / f"{stamp.hexdigest()[:32]}.digest"
        if memo.is_file():
            return memo.read_text()
        digest = hashlib.sha256()
        for path, content in self._files():
            digest.update(ascii(split_in_path(path) if self.lone else path).encode())
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        if size > _HASHED_EVERY_TIME:
            write_text(memo, digest.hexdigest())
        return digest.hexdigest()


def _raise(error: OSError) -> None:
    raise error


def _from_hub(name: str, repository: str, configuration: str | None) -> Any:
    datasets = require("datasets", f"{name}: no such file or folder. Reading it as a Hugging Face dataset")
    try:
        return datasets.load_dataset(repository, configuration)
    except Exception as error:  # The library has no common base for network, access and format errors.
        raise BodebError(
            f"{name}: no such file or folder, and it did not load as a Hugging Face dataset ({error}). "
            "Check the spelling and the connection; choose a configuration with OWNER/NAME:CONFIG."
        ) from None


def resolve(source: "str | os.PathLike[str]") -> tuple[str, Any]:
    """A name for messages, and a `FileSource` or a `datasets` object. What exists on disk comes first."""
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown user)
    if name and os.path.exists(path):  # noqa: PTH110 (Path's own raises on a name that is too long)
        if (path / "dataset_dict.json").is_file() or any(path.glob("data-*-of-*.arrow")):
            return str(path), require("datasets", f"Reading {name}").load_from_disk(str(path))
        return str(path), FileSource(path, str(path))
    if isinstance(source, str):
        if (known := re.sub("[-_]", "", name.lower())) in KNOWN:
            return known, FileSource(fetch_known(known), known)
        hub = _HUB_ID.fullmatch(name)
        # `data/chats` with a folder `data` here is a slip of the keyboard, not a dataset's id.
        if hub and (name.startswith("hf:") or not (_FILE_SUFFIX.search(name) or path.parent.is_dir())):
            return name, _from_hub(name, hub[1], hub[2])
    raise BodebError(
        f"{name[:200] or 'An empty path'}: no such file or folder. A corpus is a path, a Hugging Face "
        f"dataset (hf:OWNER/NAME), or one of {', '.join(KNOWN)}."
    )
