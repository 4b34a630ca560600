"""The papers' corpora by name: downloaded once, checked, and kept in the cache."""

import hashlib
import zipfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir
from bodeb.support.terminal import log, stderr

KNOWN = {
    "dailydialog": "DailyDialog, by Li et al. (2017). Licence: CC BY-NC-SA 4.0 (non-commercial).",
    "empatheticdialogues": "EmpatheticDialogues, by Rashkin et al. (2019). Licence: CC BY-NC 4.0 (non-commercial).",
    "cornell": "The Cornell Movie-Dialogs Corpus, by Danescu-Niculescu-Mizil and Lee (2011). Licence: not stated.",
    "ubuntu": "The Ubuntu Dialogue Corpus v2, by Lowe et al. (2015). Licence: not stated.",
}
_DAILY = "https://huggingface.co/datasets/roskoN/dailydialog/resolve/main/{0}.zip#dialogues_{0}.txt"
_ADDRESSES = {
    "dailydialog": [_DAILY.format(split) for split in ("train", "validation", "test")],
    "empatheticdialogues": [
        "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz"
    ],
    "cornell": ["https://www.cs.cornell.edu/~cristian/data/cornell_movie_dialogs_corpus.zip"],
    "ubuntu": ["http://parl.ai/downloads/ubuntu/ubuntu.tar.gz"],
}
"""After a `#` comes the zip's member that is checked, in place of the whole file."""
_SHA256 = {
    "dialogues_train.txt": "2128f3b82140b7d72d8d5bb989e5982a0394e4e40655995270d84c7eeee373b1",
    "dialogues_validation.txt": "2ad64701fe3a4449e7a6ee7cdc6c2a71c80f77b8a34f708ac0532395f499081c",
    "dialogues_test.txt": "3c323651cdfb09f7b529f850eddf96a638fc6cc9b43330b77956ab248484a1a8",
    "empatheticdialogues.tar.gz": "56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d",
    "cornell_movie_dialogs_corpus.zip": "3bde8a571f615201bc2d2453e22878090719638592f774720eddec739de8c900",
    "ubuntu.tar.gz": "87caf297381287247cbff3aa7cc2f4609f3b12c40e8535688168d7413740e0d0",
}


def _member_checksum(path: Path, member: str) -> str:
    # Whatever is wrong with it, it is not the published file.
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.split("/")[-1] == member)
        return hashlib.sha256(archive.read(name)).hexdigest()
    return ""


def fetch_known(name: str) -> Path:
    """The folder that holds a known corpus's files, after downloading any that are missing."""
    import pooch  # slow to import

    folder = cache_dir(f"downloads/{name}")
    log.info(KNOWN[name])
    for address in _ADDRESSES[name]:
        url, _, member = address.partition("#")
        target = folder / url.rpartition("/")[2]
        source = pooch.Pooch(folder, "", {target.name: None}, {target.name: url}, retry_if_failed=3)
        try:
            with FileLock(folder / ".lock"):
                source.fetch(target.name, progressbar=stderr.is_terminal)
        except OSError as error:
            raise BodebError(
                f"Could not download {url}: {error}. Fetch it another way and put it at {target}, "
                "or pass the path of your own copy."
            ) from None
        found = _member_checksum(target, member) if member else pooch.file_hash(target)
        if found != _SHA256[member or target.name]:
            raise BodebError(
                f"{target} does not match the published checksum. Delete it to download it again, "
                "or pass its path to use it as it is."
            )
    return folder
