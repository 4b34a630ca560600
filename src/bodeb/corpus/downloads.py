"""The papers' corpora by name: downloaded once, checked, and kept in the cache."""

import http.client
import time
import urllib.error
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bodeb.corpus.encoding import sha256_of
from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir
from bodeb.support.terminal import log, progress_bar

_WAITS = (1.0, 3.0, 9.0)
"""Seconds before each retry."""


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    member: str | None = None
    """The checksum is of the zip's member with this name, where only the text's is known."""

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class KnownCorpus:
    credit: str
    licence: str
    files: tuple[Download, ...]


_DAILYDIALOG_TEXTS = {
    "train": "2128f3b82140b7d72d8d5bb989e5982a0394e4e40655995270d84c7eeee373b1",
    "validation": "2ad64701fe3a4449e7a6ee7cdc6c2a71c80f77b8a34f708ac0532395f499081c",
    "test": "3c323651cdfb09f7b529f850eddf96a638fc6cc9b43330b77956ab248484a1a8",
}
KNOWN = {
    "dailydialog": KnownCorpus(
        "DailyDialog, by Li et al. (2017)",
        "CC BY-NC-SA 4.0 (non-commercial)",
        tuple(
            Download(
                f"https://huggingface.co/datasets/roskoN/dailydialog/resolve/main/{split}.zip",
                sha256,
                f"dialogues_{split}.txt",
            )
            for split, sha256 in _DAILYDIALOG_TEXTS.items()
        ),
    ),
    "empatheticdialogues": KnownCorpus(
        "EmpatheticDialogues, by Rashkin et al. (2019)",
        "CC BY-NC 4.0 (non-commercial)",
        (
            Download(
                "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz",
                "56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d",
            ),
        ),
    ),
    "cornell": KnownCorpus(
        "The Cornell Movie-Dialogs Corpus, by Danescu-Niculescu-Mizil and Lee (2011)",
        "not stated",
        (
            Download(
                "https://www.cs.cornell.edu/~cristian/data/cornell_movie_dialogs_corpus.zip",
                "3bde8a571f615201bc2d2453e22878090719638592f774720eddec739de8c900",
            ),
        ),
    ),
    "ubuntu": KnownCorpus(
        "The Ubuntu Dialogue Corpus v2, by Lowe et al. (2015)",
        "not stated",
        (
            Download(
                "http://parl.ai/downloads/ubuntu/ubuntu.tar.gz",
                "87caf297381287247cbff3aa7cc2f4609f3b12c40e8535688168d7413740e0d0",
            ),
        ),
    ),
}


def _is_intact(path: Path, download: Download) -> bool:
    if download.member is None:
        with path.open("rb") as stream:
            return sha256_of(stream) == download.sha256
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.split("/")[-1] == download.member)
            with archive.open(name) as member:
                return sha256_of(member) == download.sha256
    except Exception:  # Whatever is wrong with it, it is not the published file.
        return False


def _transfer(url: str, partial: Path) -> None:
    """Add the rest of the file to `partial`, or start it again if the server cannot resume."""
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": "bodeb"} | ({"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30) as response:
        have = have if response.status == 206 else 0
        total = response.length and have + response.length
        with partial.open("ab" if have else "wb") as file, progress_bar(counted=False) as progress:
            size = f" ({total / 1e6:.0f} MB)" if total else ""
            task = progress.add_task(
                f"Downloading {url.rpartition('/')[2]}{size}", total=total, completed=have
            )
            while block := response.read(2**16):
                progress.advance(task, file.write(block))
        if response.length:
            raise ConnectionError("the connection closed early")


def _fetch(download: Download, target: Path) -> None:
    partial = target.with_name(f".{target.name}.partial")
    for wait in (*_WAITS, None):
        try:
            _transfer(download.url, partial)
            if _is_intact(partial, download):
                partial.replace(target)
                return
            partial.unlink()
            problem = "what arrived does not match the published checksum"
            break
        except urllib.error.HTTPError as error:
            error.close()
            problem = f"HTTP {error.code}"
            if error.code == 416:
                partial.unlink(missing_ok=True)
            elif error.code < 500 and error.code not in (408, 429):
                break
        except (OSError, http.client.HTTPException) as error:
            problem = str(getattr(error, "reason", error))
        if wait is not None:
            log.info(f"The download failed ({problem}); trying again.")
            time.sleep(wait)
    raise BodebError(
        f"Could not download {download.url}: {problem}. Fetch it another way and put it at {target}, "
        "or pass the path of your own copy."
    )


def fetch_known(name: str) -> Path:
    """The folder that holds a known corpus's files, after downloading any that are missing."""
    corpus = KNOWN[name]
    folder = cache_dir(f"downloads/{name}")
    log.info(f"{corpus.credit}. Licence: {corpus.licence}.")
    with FileLock(folder / ".lock"):
        for download in corpus.files:
            target = folder / download.filename
            if not target.exists():
                _fetch(download, target)
            elif not _is_intact(target, download):
                raise BodebError(
                    f"{target} does not match the published checksum. Delete it to download it again, "
                    "or pass its path to use it as it is."
                )
    return folder
