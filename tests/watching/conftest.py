import loky
import pytest

from tests.fingerprint.conftest import load, save  # noqa: F401


@pytest.fixture(scope="module")
def processes():
    # loky would take the import of torch for a leak.
    with loky.ProcessPoolExecutor(2, env={"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62)}) as executor:
        yield executor
