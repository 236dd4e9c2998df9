"""A Dask cluster as the workers."""

import os
import time
import traceback

import dask
import pytest

from fuel_stream.transformers import Mapping, Parallel
from tests.parallel.pipelines import (
    PickyError,
    assert_same,
    eventually,
    fail_at_17,
    filtered,
    local_cluster,
    pid_of,
    rows,
)

pytestmark = pytest.mark.slow


def jobs_held(client):
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    return {(worker, name) for worker, names in plugins.items() for name in names}


def test_a_cluster_gives_the_serial_output_and_is_left_clean(client):
    before, stream, serial = jobs_held(client), Parallel(filtered(), executor=client), filtered()
    assert_same([*stream, *stream], [*serial, *serial])
    assert len(jobs_held(client) - before) == 2
    stream.close()
    eventually(lambda: jobs_held(client) <= before)


def test_the_work_is_done_on_the_cluster(client):
    stream = Parallel(rows(4).pipe(Mapping, pid_of), executor=client)
    assert {pid for (pid,) in stream} <= set(client.run(os.getpid).values())
    stream.close()


def test_an_error_on_the_cluster_has_its_type_traceback_stage_and_item(client):
    stream = Parallel(rows().pipe(Mapping, fail_at_17), executor=client)
    with pytest.raises(PickyError, match=r"Mapping\(fail_at_17\), at item 17") as caught:
        list(stream)
    stream.close()
    assert "raise PickyError" in "".join(traceback.format_exception(caught.value))


def test_an_adaptive_cluster_sees_a_backlog_and_grows(tmp_path):
    def slow(item):
        time.sleep(0.02)
        return (os.getpid(),)

    with (
        dask.config.set({"distributed.adaptive.target-duration": "1s"}),
        local_cluster(tmp_path, 0) as client,
    ):
        client.cluster.adapt(minimum=0, maximum=2, interval="0.1s", wait_count=1000)
        stream, pids = Parallel(rows(5000).pipe(Mapping, slow), executor=client), set()
        for (pid,) in stream:
            pids.add(pid)
            if len(pids) == 2:
                break
        stream.close()
    assert len(pids) == 2
