import os

import loky
import pytest

from tests.parallel.pipelines import local_cluster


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
