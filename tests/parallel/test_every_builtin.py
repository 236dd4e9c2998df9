"""Every built-in stage gives the same items with workers as without."""

import itertools

import pytest

from fuel_stream.transformers import Parallel
from tests.parallel.pipelines import assert_same
from tests.transformers.test_every_builtin import ENTRIES

SERIAL = {name: entry for name, entry in ENTRIES if name != "MultiProcessing"}


@pytest.mark.parametrize("entry", SERIAL.values(), ids=SERIAL)
@pytest.mark.slow
def test_a_catalogue_pipeline_is_unchanged_by_worker_processes(entry, processes):
    serial, stream = entry.build(), Parallel(entry.build(), executor=processes)
    for length in (None, 1, None):
        assert_same(itertools.islice(stream, length), itertools.islice(serial, length))
    serial.close()
    stream.close()
