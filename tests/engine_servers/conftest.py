from contextlib import ExitStack

import pytest
from stand_in import StandIn

from bodeb.engines.servers import client


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv(client.KEY_VARIABLE, raising=False)


@pytest.fixture
def stand_in():
    """Starts a stand-in server, which lasts for the test."""
    with ExitStack() as running:
        yield lambda *arguments, **settings: running.enter_context(StandIn(*arguments, **settings))


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that were to be waited before each retry, and were not."""
    noted, wait = [], client._wait
    monkeypatch.setattr(client, "_wait", lambda state: noted.append(wait(state)) or 0)
    return noted
