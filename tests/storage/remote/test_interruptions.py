"""Saves that are cut off at every single write, in obstore's in-memory store."""

import contextlib
import itertools
import threading

import pytest
from obstore.exceptions import GenericError
from obstore.store import MemoryStore

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.exceptions import CorruptStoreError, IncompleteStoreError, StoreError
from fuel_stream.storage.remote import container, lease
from fuel_stream.storage.remote.client import Client, ServiceError
from fuel_stream.storage.remote.names import LEASE, STAGING, WORK
from tests.storage.remote.pipelines import Stop, assert_holds, counting, stop_at

URL = "s3://box/a.zarr"

pytestmark = pytest.mark.usefixtures("small_blocks")


class Service:
    """Stands in for every client. After `writes_left` more writes it answers nothing."""

    def __init__(self):
        self.store, self.writes_left, self._lock = MemoryStore(), float("inf"), threading.Lock()
        self.uploads = []

    def __getattr__(self, method):
        def request(name, *args, **kwargs):
            with self._lock:
                if self.writes_left <= 0:
                    raise GenericError("no answer")
                result = getattr(self.store, method)(name, *args, **kwargs)
                if method == "put":
                    self.uploads.append((name, self.store.head(name)["size"]))
                self.writes_left -= method in ("put", "copy", "delete")
                return result

        return request

    @property
    def objects(self):
        names = [meta["path"] for meta in self.store.list().collect()]
        return {name: bytes(self.store.get(name).bytes()) for name in names}

    def reset(self, objects):
        self.store, self.writes_left = MemoryStore(), float("inf")
        for name, data in objects.items():
            self.store.put(name, data)


@pytest.fixture
def service(monkeypatch):
    service = Service()
    monkeypatch.setattr(Client, "_connect", lambda *_: service)
    return service


def save(stream, **options):
    return preprocess_dataset(stream, URL, **{"fingerprint": "1", "commit_interval": 0, **options})


@pytest.mark.parametrize(
    ("if_exists", "old", "new"),
    [
        ("reuse", range(0), range(17)),
        ("overwrite", range(100, 103), range(5)),
        ("append", range(33), range(33, 36)),
    ],
)
@pytest.mark.slow
def test_a_save_cut_off_at_any_write_is_finished_by_the_same_call(service, if_exists, old, new):
    if old:
        save(counting(old), fingerprint="0", commit_interval=60)
    before, whole = service.objects, [*old, *new] if if_exists == "append" else new
    options, states = {"if_exists": if_exists, "commit_interval": 60}, []
    for writes in itertools.count(1):
        service.reset(before)
        service.writes_left = writes
        # Once the journal has gone, nothing may fail: a repeated append would add its rows again.
        with contextlib.suppress(ServiceError):
            save(counting(new), **options)
            break
        service.writes_left = float("inf")
        try:
            found = PreprocessedDataset(URL)
        except IncompleteStoreError:
            states.append("none")
        else:
            states.append("new" if len(found) == len(whole) else "old")
            assert_holds(found, whole if states[-1] == "new" else old)
        computed = []
        assert_holds(save(counting(new, computed.append), **options), whole)
        if states[-1] != "new":
            assert not [name for name in service.objects if name.startswith(STAGING)]
        if states[-1] == "none" and old:
            assert not computed
    assert [state for state, _ in itertools.groupby(states)] == ["old", "none", "new"][not old :]


def test_a_commit_cut_off_at_any_write_leaves_the_one_before(service):
    with pytest.raises(Stop):
        save(counting(range(22), stop_at(14)))
    before = service.objects
    for writes in range(1, 16):
        service.reset(before)
        service.writes_left = writes
        with pytest.raises(ServiceError):
            save(counting(range(22)))
        service.writes_left, computed = float("inf"), []
        assert_holds(save(counting(range(22), computed.append), commit_interval=60), range(22))
        assert min(computed) >= 13


def test_frequent_commits_upload_no_byte_more_than_twice_and_leave_no_trace(service):
    save(counting(range(200)), commit_interval=60)
    clean = service.objects
    service.reset({})
    service.uploads.clear()
    most_parts = []

    def count_parts(_):
        most_parts.append(sum(".table" in meta["path"] for meta in service.store.list().collect()))

    save(counting(range(200), count_parts))
    stored = {name: data for name, data in service.objects.items() if "manifest" not in name}
    assert stored == {name: data for name, data in clean.items() if "manifest" not in name}
    uploaded = sum(n for name, n in service.uploads if WORK in name and ".table" not in name)
    assert uploaded < 2 * sum(len(data) for name, data in clean.items() if name[0] in "xy")
    assert max(most_parts) <= 8


@pytest.mark.parametrize("lost", ["values.0-", "values.1-", "values.table-", "journal"])
def test_a_save_whose_staged_objects_are_damaged_starts_again(service, lost, caplog):
    with pytest.raises(Stop):
        save(counting(range(30), stop_at(22)))
    service.store.put(next(name for name in service.objects if lost in name), b"spoilt")
    computed = []
    assert_holds(save(counting(range(30), computed.append), commit_interval=60), range(30))
    assert computed == list(range(30))
    assert "Starting s3://box/a.zarr again" in caplog.text


def test_the_old_store_is_not_withdrawn_for_one_that_has_lost_a_shard(service):
    def lose_a_shard(number):
        if number == 20:
            service.store.delete([name for name in service.objects if "s0.values.0-" in name])

    save(counting(range(100, 132)), commit_interval=60)
    with pytest.raises(CorruptStoreError, match="cannot be finished"):
        save(counting(range(32), lose_a_shard), if_exists="overwrite")
    assert_holds(PreprocessedDataset(URL), range(100, 132))
    assert_holds(save(counting(range(32)), if_exists="overwrite"), range(32))


def test_a_copy_that_was_promised_but_not_made_loses_no_rows(service, monkeypatch):
    monkeypatch.setattr(container, "_COPY_PAUSES", (0,))
    service.copy = lambda _, target: service.store.put(target, b"")
    with pytest.raises(StoreError, match="has not finished its copy"):
        save(counting(range(3)))
    with pytest.raises(IncompleteStoreError):
        PreprocessedDataset(URL)
    del service.copy
    assert_holds(save(counting(range(3), stop_at(0))), range(3))


def test_a_copy_that_is_finished_late_is_waited_for(service):
    pending = {}

    def promise(source, target):
        service.store.put(target, b"")
        pending[target] = source

    def head(name):
        found = service.store.head(name)
        if name in pending:
            service.store.copy(pending.pop(name), name)
        return found

    save(counting(range(100, 103)))
    service.copy, service.head = promise, head
    assert_holds(save(counting(range(40)), if_exists="overwrite"), range(40))


def test_another_pipeline_clears_away_a_half_published_store(service):
    def fail_after_one_copy(*_, **__):
        service.store.copy(*_)
        service.writes_left = 0

    service.copy = fail_after_one_copy
    with pytest.raises(ServiceError):
        save(counting(range(40)), commit_interval=60)
    del service.copy
    service.writes_left = float("inf")
    other = counting(range(3), make=lambda number: (str(number), number))
    assert save(other, fingerprint="2", if_exists="refresh")[2] == ("2", 2)
    assert not [name for name in service.objects if name.startswith(("x/c/", STAGING))]


def test_objects_that_appear_during_a_save_are_not_deleted(service):
    save(counting(range(100, 103)))
    notes = counting(range(3), lambda _: service.store.put("notes.txt", b"mine"))
    with pytest.raises(StoreError, match=r"also holds \['notes.txt'\]"):
        save(notes, if_exists="overwrite")
    assert service.objects["notes.txt"] == b"mine"
    assert_holds(PreprocessedDataset(URL), range(100, 103))


def test_a_lease_whose_answer_was_lost_is_still_taken(service, monkeypatch):
    def put_twice(name, data, **options):
        if name == LEASE:
            service.store.put(name, data, **options)
        return service.store.put(name, data, **options)

    service.put = put_twice
    monkeypatch.setattr(lease.Lease, "_wait_for_expiry", None)
    assert_holds(save(counting(range(3))), range(3))


def test_a_source_turns_nested_after_its_first_shards_have_gone_up(service):
    stream = counting(range(300), make=lambda number: (number if number < 290 else None, number))
    saved = save(stream, commit_interval=60)
    saved.verify()
    assert saved[:][0].tolist() == [*range(290), *[None] * 10]
