import pytest

from bodeb.corpus import CorpusOptions, open_corpus


@pytest.fixture
def save(tmp_path):
    """Write text or bytes under a name in the test's folder."""

    def write(content, name="chats.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def read():
    """Every dialogue of a source in the source's own order, whatever split it falls in."""

    def dialogues(source, **options):
        store = open_corpus(source, CorpusOptions(**options)).store
        return list(store.dialogues(range(len(store.index))))

    return dialogues


@pytest.fixture(scope="session")
def turns(read):
    return lambda source, **options: [list(dialogue.turns) for dialogue in read(source, **options)]
