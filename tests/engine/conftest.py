import pytest

from bodeb.engines.local.cache import BlockCache


@pytest.fixture(autouse=True)
def every_block_is_given_back(monkeypatch):
    caches, create = [], BlockCache.__init__
    monkeypatch.setattr(
        BlockCache, "__init__", lambda self, *a, **k: caches.append(self) or create(self, *a, **k)
    )
    yield
    for cache in caches:
        assert cache.used == len(cache.tables) == 0
        assert sorted([*cache._empty, *cache._unused]) == list(range(1, cache._touched + 1))
