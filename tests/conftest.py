import logging
from functools import cache
from importlib.resources import files
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BODEB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))  # where calibrations may go
        yield


@pytest.fixture(autouse=True)
def usual_log_level():
    """The command line lowers it for the rest of its process, which would here be every later test."""
    logging.getLogger("bodeb").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared_data():
    """The real corpora, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real corpora are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The folder of a tiny random model, by architecture. Only `llama` has a chat template."""
    import tiny

    return cache(lambda architecture: str(tiny.save(tmp_path_factory.mktemp(architecture), architecture)))


@pytest.fixture(scope="session")
def sample():
    return str(files("bodeb") / "sample")


@pytest.fixture(scope="session")
def trained(base, sample, tmp_path_factory):
    """The folder of that model after two `bodeb-m` updates, with noise large enough to change replies."""
    import bodeb

    def train(architecture):
        out = tmp_path_factory.mktemp(f"{architecture}-trained")
        return bodeb.train(sample, out, base=base(architecture), max_steps=2, batch_tokens=200, alpha=0.4)

    return cache(train)


@pytest.fixture(scope="session")
def scorer(tmp_path_factory):
    """The folder of a tiny random classifier with these labels, or of a tiny T5 if there are none."""
    import tiny

    return cache(lambda *labels: str(tiny.save_scorer(tmp_path_factory.mktemp("scorer"), labels)))


@pytest.fixture
def tiny_judge(monkeypatch, base, scorer):
    """`coherence`, from tiny random networks."""
    import tiny

    from bodeb.scoring import paraphrase
    from bodeb.scoring.metrics import coherence

    monkeypatch.setattr(paraphrase, "ENCODER", scorer(*tiny.NLI_LABELS))
    monkeypatch.setattr(paraphrase, "CLASSIFIER", scorer(*tiny.NLI_LABELS))
    monkeypatch.setattr(coherence, "LANGUAGE_MODEL", base("gpt2"))
    monkeypatch.setattr(coherence, "YES_NO_MODEL", scorer())
    monkeypatch.setattr(coherence, "ENCODER", scorer(*tiny.NLI_LABELS))
