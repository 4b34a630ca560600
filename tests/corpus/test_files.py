"""Encodings, folders, archives and limits."""

import bz2
import gzip
import io
import json
import lzma
import sys
import tarfile
import zipfile

import pytest

from bodeb.corpus import open_corpus
from bodeb.corpus.sources import archives, document
from bodeb.corpus.sources.document import RECORD_CHARACTERS
from bodeb.support.errors import BodebError

SAID = ["Ça va, Zoë? Tu as déjà réservé l’hôtel?", "“Très bien” – 5 € pour le café."]
TEXT = "\t".join(SAID) + "\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_ends(encoding, newline, save, turns):
    assert turns(save((TEXT * 2).replace("\n", newline).encode(encoding))) == [SAID] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding, save, turns):
    said = ["Shall we meet at the café?", "It’s closed today."]
    assert (
        turns(save(("Hello there.\t" + "Hi. " * 10**5 + "\n" + "\t".join(said)).encode(encoding)))[1] == said
    )


@pytest.mark.parametrize(
    ("said", "encoding"),
    [
        (["Привет, как дела?", "Хорошо."], "cp1251"),
        (["你好吗", "很好，谢谢"], "gbk"),
        (["Gdzie są moje książki?", "Leżą na półce, obok łóżka."], "cp1250"),
    ],
)
def test_legacy_encodings(said, encoding, save, turns, caplog):
    path = save("\t".join(said).encode(encoding))
    assert turns(path) == turns(path, encoding=encoding) == [said]
    assert caplog.text.count("encoding is a guess") == 1
    with pytest.raises(BodebError, match="--encoding"):
        turns(path, encoding="utf-8")


@pytest.mark.parametrize("padding", [0, 300_000], ids=["near the accents", "far before them"])
def test_a_stray_byte_in_utf_8_is_named_by_its_line(padding, save):
    content = b"One\tTwo\nIt\x92s late\t" + b"Yes. " * padding + b"\n" + TEXT.encode()
    with pytest.raises(BodebError, match=r"chats\.txt, line 2: a byte is not valid utf-8"):
        open_corpus(save(content))


@pytest.mark.skipif(sys.platform != "linux", reason="the default folder is Linux's")
@pytest.mark.parametrize("variable", ["BODEB_CACHE", "XDG_CACHE_HOME"])
def test_the_cache_is_closed_to_other_users_also_if_it_was_open(variable, save, tmp_path, monkeypatch):
    monkeypatch.delenv("BODEB_CACHE")
    monkeypatch.setenv(variable, str(tmp_path / "bodeb" if variable == "BODEB_CACHE" else tmp_path))
    earlier = save("ids", "bodeb/tokens/earlier.ids")
    for folder in earlier.parents[:2]:
        folder.chmod(0o755)
    for path in (earlier, open_corpus(save(TEXT)).store.folder):
        assert any(not folder.stat().st_mode & 0o077 for folder in path.parents[:2])


def test_half_an_emoji_cannot_reach_a_tokeniser(save, turns):
    assert turns(save('["cut \\ud83d", "e\\u0301"]')) == [["cut \ufffd", "é"]]


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        link = tarfile.TarInfo("link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, "../outside.txt"
        archive.addfile(link)
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("in_memory", [16, 2**20])
def test_compressed_files(compress, in_memory, save, turns, monkeypatch):
    monkeypatch.setattr(archives, "_IN_MEMORY", in_memory)
    assert turns(save(compress((TEXT + "\n" * (in_memory % 5)).encode()))) == [SAID]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_nested_archives_with_clutter(pack, save, caplog):
    inner = {"x/dialogues.txt": TEXT.encode(), "x/dialogues_act.txt": b"1 2\n", "__MACOSX/._x": b"\0\0"}
    members = {f"./all/{split}.zip": zipped(inner) for split in ("train", "dev", "test")}
    corpus = open_corpus(save(pack({**members, "README.md": b"Title: x\nYear: y\n"}), "corpus.bin"))
    assert [len(corpus.contexts(split)) for split in ("train", "validation", "test")] == [1, 1, 1]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_member_names_place_no_files(pack, save, turns, tmp_path, monkeypatch):
    monkeypatch.setenv("BODEB_CACHE", str(tmp_path / "deep/er/cache"))
    monkeypatch.setattr(archives, "_IN_MEMORY", 16)
    names = ["../../escaped.txt", str(tmp_path / "escaped.txt")]
    assert turns(save(pack(dict.fromkeys(names, TEXT.encode())), "in/corpus.bin")) == [SAID] * 2
    assert not list(tmp_path.rglob("escaped*"))


def test_a_stray_file_is_passed_over_but_not_a_whole_split(save, caplog):
    save(TEXT, "d/train.txt")
    folder = save("Some notes.\n", "d/notes.txt").parent
    assert open_corpus(folder).splits == ("train",)
    assert "notes.txt" in caplog.text
    save("Not conversations.\n", "d/test.txt")
    with pytest.raises(BodebError, match=r"test\.txt"):
        open_corpus(folder)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"a.txt": data})])
def test_the_expansion_limit(pack, save, monkeypatch):
    monkeypatch.setattr(document, "_EXPANSION_ALLOWANCE", 1000)
    with pytest.raises(BodebError, match="unpacks to more than the limit"):
        open_corpus(save(pack(b"a\tb\n" * 2**20)))


def test_the_limit_on_nested_archives(save):
    content = TEXT.encode()
    for _ in range(5):
        content = gzip.compress(content)
    with pytest.raises(BodebError, match="nest more than 4"):
        open_corpus(save(content))


@pytest.mark.parametrize("depth", [600, 100_000])
def test_the_limit_on_nested_json(depth, save):
    with pytest.raises(BodebError, match="nested too deeply"):
        open_corpus(save('{"k":' * depth + '["a", "b"]' + "}" * depth))


@pytest.mark.parametrize("shape", ["a\tb\n{}\tc\n", '[["a", "b"],\n["{}", "c"]]', 'speaker,text\nA,"{}"\n'])
def test_the_limit_on_a_record(shape, save):
    with pytest.raises(BodebError, match="line 2: a record is over the limit"):
        open_corpus(save(shape.format("x " * RECORD_CHARACTERS)))


def test_a_long_turn_is_no_problem(save, turns):
    said = ["word, " * 100_000 + "end", "Yes."]
    assert turns(save(f'speaker,text\nA,"{said[0]}"\nB,Yes.\n')) == [said]
    assert (
        turns(save((json.dumps(said) + "\n") * 2)) == turns(save(("\t".join(said) + "\n") * 2)) == [said] * 2
    )


def test_a_broken_json_file_names_the_line(save):
    with pytest.raises(BodebError, match="line 3: not valid JSON"):
        open_corpus(save('[\n ["a", "b"],\n ["c" "d"]\n]'))
