import os
from pathlib import Path

import loky
import pytest

from tests.parallel.pipelines import local_cluster
from tests.parallel.saves import write_files


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share processes together, so that these are started once."""
    for item in items:
        is_here = item.path.parent == Path(__file__).parent
        if is_here and {"processes", "client"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("workers"))


@pytest.fixture(scope="package")
def processes():
    """An executor that is not ours, shared so that few tests pay for starting processes."""
    with loky.ProcessPoolExecutor(2) as executor:
        executor.submit(os.getpid).result()
        yield executor


@pytest.fixture(scope="package")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.fixture(scope="package")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("files"))
