"""The papers' corpora by name: downloaded once, checked, and kept in the cache."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir
from bodeb.support.terminal import log, stderr

_RETRIES = 3


@dataclass(frozen=True)
class KnownCorpus:
    credit: str
    licence: str
    files: dict[str, str]
    """Each address with its SHA-256. After a `#` comes the zip's member that the checksum is of."""


_DAILY = "https://huggingface.co/datasets/roskoN/dailydialog/resolve/main/{0}.zip#dialogues_{0}.txt"
_EMPATHETIC = "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz"
_CORNELL = "https://www.cs.cornell.edu/~cristian/data/cornell_movie_dialogs_corpus.zip"
_UBUNTU = "http://parl.ai/downloads/ubuntu/ubuntu.tar.gz"
KNOWN = {
    "dailydialog": KnownCorpus(
        "DailyDialog, by Li et al. (2017)",
        "CC BY-NC-SA 4.0 (non-commercial)",
        {
            _DAILY.format("train"): "2128f3b82140b7d72d8d5bb989e5982a0394e4e40655995270d84c7eeee373b1",
            _DAILY.format("validation"): "2ad64701fe3a4449e7a6ee7cdc6c2a71c80f77b8a34f708ac0532395f499081c",
            _DAILY.format("test"): "3c323651cdfb09f7b529f850eddf96a638fc6cc9b43330b77956ab248484a1a8",
        },
    ),
    "empatheticdialogues": KnownCorpus(
        "EmpatheticDialogues, by Rashkin et al. (2019)",
        "CC BY-NC 4.0 (non-commercial)",
        {_EMPATHETIC: "56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d"},
    ),
    "cornell": KnownCorpus(
        "The Cornell Movie-Dialogs Corpus, by Danescu-Niculescu-Mizil and Lee (2011)",
        "not stated",
        {_CORNELL: "3bde8a571f615201bc2d2453e22878090719638592f774720eddec739de8c900"},
    ),
    "ubuntu": KnownCorpus(
        "The Ubuntu Dialogue Corpus v2, by Lowe et al. (2015)",
        "not stated",
        {_UBUNTU: "87caf297381287247cbff3aa7cc2f4609f3b12c40e8535688168d7413740e0d0"},
    ),
}


def _checksum(path: Path, member: str) -> str:
    if not member:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.split("/")[-1] == member)
            return hashlib.sha256(archive.read(name)).hexdigest()
    except Exception:  # Whatever is wrong with it, it is not the published file.
        return ""


def _fetch(url: str, target: Path) -> None:
    import pooch  # slow to import

    log.info(f"Downloading {url}")
    source = pooch.Pooch(target.parent, "", {target.name: None}, {target.name: url}, _RETRIES)
    pooch.get_logger().setLevel("WARNING")
    try:
        source.fetch(target.name, progressbar=stderr.is_terminal)
    except OSError as error:
        raise BodebError(
            f"Could not download {url}: {error}. Fetch it another way and put it at {target}, "
            "or pass the path of your own copy."
        ) from None


def fetch_known(name: str) -> Path:
    """The folder that holds a known corpus's files, after downloading any that are missing."""
    corpus = KNOWN[name]
    folder = cache_dir(f"downloads/{name}")
    log.info(f"{corpus.credit}. Licence: {corpus.licence}.")
    with FileLock(folder / ".lock"):
        for address, sha256 in corpus.files.items():
            url, _, member = address.partition("#")
            if not (target := folder / url.rpartition("/")[2]).exists():
                _fetch(url, target)
            if _checksum(target, member) != sha256:
                raise BodebError(
                    f"{target} does not match the published checksum. Delete it to download it again, "
                    "or pass its path to use it as it is."
                )
    return folder
