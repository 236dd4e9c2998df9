"""A Dask cluster as the workers."""

import os
import signal
import traceback

import pytest

from fuel_stream.transformers import Mapping, Parallel
from tests.parallel.pipelines import assert_same, eventually, filtered, pid_of, rows
from tests.parallel.test_faults import PickyError, fail_at_17


def jobs_held(client):
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    return {(worker, name) for worker, names in plugins.items() for name in names}


def test_a_cluster_gives_the_serial_output_and_is_left_clean(client):
    before, stream, serial = jobs_held(client), Parallel(filtered(), executor=client), filtered()
    assert_same([*stream, *stream], [*serial, *serial])
    assert len(jobs_held(client) - before) == 2
    stream.close()
    eventually(lambda: jobs_held(client) <= before)


def test_an_error_on_the_cluster_has_its_type_traceback_stage_and_item(client):
    stream = Parallel(rows().pipe(Mapping, fail_at_17), executor=client)
    with pytest.raises(PickyError, match=r"Mapping\(fail_at_17\), at item 17") as caught:
        list(stream)
    stream.close()
    assert "raise PickyError" in "".join(traceback.format_exception(caught.value))


def test_a_killed_dask_worker_loses_nothing(client, tmp_path):
    def die_once(item):
        if item[0] == 9 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pid_of(item)

    stream = Parallel(rows().pipe(Mapping, die_once, add_sources="pid"), executor=client)
    numbers, pids = zip(*stream, strict=True)
    assert (tmp_path / "died").exists()
    assert list(numbers) == list(range(23))
    assert os.getpid() not in pids
    client.wait_for_workers(2)
    stream.close()
