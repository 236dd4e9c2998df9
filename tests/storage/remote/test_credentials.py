"""Credentials reach workers, and no other pickle."""

import copy
import multiprocessing
import operator
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.transformers import Mapping
from tests.storage.remote.test_web import ROWS, publish
from tests.stores import assert_same

TOKEN = "a-test-token"
OPTIONS = {"client_options": {"default_headers": {"Authorization": TOKEN}}}


@pytest.fixture
def saved(website):
    website.intercept = lambda request: request.headers["Authorization"] != TOKEN and 403
    return PreprocessedDataset(publish(website), storage_options=OPTIONS)


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_pickles_hold_no_credentials_and_load_where_they_are_known(saved, dumps):
    next(iterator := iter(saved.stream(4)))
    assert TOKEN.encode() not in dumps(saved) + dumps(iterator)
    assert_same(next(pickle.loads(dumps(iterator))), (ROWS[4:8],))
    assert_same(copy.deepcopy(saved)[399], (ROWS[399],))


def test_another_process_loads_a_pickle_once_it_has_opened_the_url(saved):
    def run(first):
        program = f"{first}\nimport pickle, sys\npickle.load(sys.stdin.buffer)[0]"
        command = [sys.executable, "-c", program]
        return subprocess.run(command, input=pickle.dumps(saved), capture_output=True, check=False)

    assert b"does not hold the credentials" in run("").stderr
    opening = f"fuel_stream.PreprocessedDataset({saved.path!r}, storage_options={OPTIONS})"
    assert run(f"import fuel_stream\n{opening}").returncode == 0


def test_the_workers_of_multiprocessing_get_the_credentials(saved):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(operator.getitem, saved, 7).result(), (ROWS[7],))


def test_the_workers_of_a_save_get_the_credentials(saved, tmp_path):
    stream = saved.stream(100).pipe(Mapping, lambda item: (-item[0],))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(preprocess_dataset(stream, tmp_path / "b.h5", executor=pool)[:], (-ROWS,))
