import pytest

from tests.storage.remote.servers import Website


@pytest.fixture
def website(quick_path):
    site = Website(quick_path)
    yield site
    site.close()
