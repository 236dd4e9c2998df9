import pickle
import weakref

import numpy as np
import pytest

from fuel_stream import config
from fuel_stream.core.cache import BlockCache
from fuel_stream.exceptions import ConfigurationError
from fuel_stream.fingerprint import describe


def block(size=100):
    return np.zeros(size, np.uint8)


def test_all_readers_share_one_budget_and_the_least_recent_block_goes(monkeypatch):
    monkeypatch.setenv("FUEL_CACHE_BYTES", "250")
    first, second, apart = BlockCache(), BlockCache(), BlockCache(100)
    for cache in (first, second, apart):
        cache.put(0, block())
    assert first.get(0) is not None
    first.put(1, block())
    first.put(2, block(251))
    places = [(first, 0), (first, 1), (first, 2), (second, 0), (apart, 0)]
    assert [cache.get(key) is not None for cache, key in places] == [1, 1, 0, 0, 1]


def test_blocks_are_freed_with_their_reader_and_are_not_pickled():
    cache = BlockCache()
    cache.put(0, block())
    held = weakref.ref(cache.get(0))
    assert pickle.loads(pickle.dumps(cache)).get(0) is None
    del cache
    assert held() is None


@pytest.mark.parametrize("key", ["cache_bytes", "num_threads"])
def test_settings_for_speed_are_checked_and_change_no_fingerprint(monkeypatch, key):
    before = describe(config)
    monkeypatch.setenv(f"FUEL_{key.upper()}", "3")
    assert (getattr(config, key), describe(config)) == (3, before)
    monkeypatch.setenv(f"FUEL_{key.upper()}", "-1")
    with pytest.raises(ConfigurationError, match="0 or more"):
        getattr(config, key)
