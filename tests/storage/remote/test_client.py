"""Stalls, slow lines and settings, against a server on loopback that stands in for S3."""

import contextlib
import os
import threading
import time

import pytest

from fuel_stream.core.threads import submit
from fuel_stream.storage.remote import lease
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import ServiceError
from tests.storage.remote.servers import KEY, SECRET, Website, retries

URL = "s3://box/a.zarr"
KEYS = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}


@pytest.fixture
def service(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "box/a.zarr").mkdir(parents=True)
    (tmp_path / "box/a.zarr/x").write_bytes(b"data")
    with contextlib.closing(Website(tmp_path)) as site:
        site.options, site.over = {"endpoint": site.url, **KEYS}, threading.Event()
        yield site
        site.over.set()


def stall(service, *numbers):
    """Leave these requests, counted from 1, unanswered until the test is over."""
    service.intercept = lambda _: len(service.requests) in numbers and service.over.wait() and 500


@pytest.mark.parametrize(
    "ask",
    [
        lambda bucket: bucket.get("x").data == b"data",
        lambda bucket: bucket.size("x") == 4,
        lambda bucket: bucket.put({"y": b"new"}) is None,
        lambda bucket: bucket.put_if("y", b"new", None),
    ],
    ids=["get", "size", "put", "conditional put"],
)
def test_a_request_that_stalls_is_made_again(service, ask):
    stall(service, 1)
    assert ask(BucketClient(URL, service.options, (0.3, 60)))
    assert len(service.requests) == 2


def test_a_service_that_never_answers_is_given_up(service):
    stall(service, *range(99))
    with pytest.raises(ServiceError, match="make the same call again"):
        BucketClient(URL, service.options, (0.1, 0.2)).get("x")


def test_a_slow_line_times_out_once_and_not_for_every_shard(service, tmp_path):
    service.intercept = lambda _: time.sleep(0.5)
    bucket = BucketClient(URL, service.options, (0.3, 60))
    for name in "yz":
        bucket.put({name: tmp_path / "box/a.zarr/x"})
    assert [path[-1] for _, path in service.requests] == ["y", "y", "z"]


def test_a_lease_is_renewed_past_a_stall_while_the_pool_is_busy(service, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.01)
    monkeypatch.setattr(lease, "_RENEWAL_TIMEOUTS", (0.2,))
    monkeypatch.setenv("FUEL_NUM_THREADS", "1")
    stall(service, 2)
    held, deadline = lease.Lease(BucketClient(URL, service.options)), time.monotonic() + 15
    held.acquire()
    submit(service.over.wait)
    while len(service.requests) < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    held.abandon()
    assert len(service.requests) >= 5


def test_settings_in_the_environment_are_kept_and_the_users_own_win(service, monkeypatch):
    agents = []
    service.intercept = lambda request: agents.append(request.headers["User-Agent"])
    for name, value in {"ENDPOINT": service.url, "ALLOW_HTTP": "true", "USER_AGENT": "a"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    for own in ({}, {"timeout": "9s"}, {"user_agent": "b"}):
        assert BucketClient(URL, {**KEYS, "client_options": own}).size("x") == 4
    assert agents == ["a", "a", "b"]


def test_a_proxy_in_the_environment_is_used(service, monkeypatch):
    with contextlib.closing(Website(service.folder)) as proxy:
        monkeypatch.setenv("AWS_PROXY_URL", proxy.url)
        assert BucketClient(URL, {**service.options, "retry_config": retries(0)}).size("x") == 4
    assert (proxy.requests, service.requests) == ([("HEAD", f"{service.url}/box/a.zarr/x")], [])


def test_a_credential_provider_signs_the_requests(service):
    def credentials():
        return {"access_key_id": "provided", "secret_access_key": SECRET, "expires_at": None}

    service.intercept = lambda request: "provided" not in request.headers["Authorization"] and 403
    options = {"endpoint": service.url, "region": "us-east-1", "credential_provider": credentials}
    assert BucketClient(URL, options).size("x") == 4
