"""The lock on a store in object storage: an object that its holder keeps changing.

A lease has expired once it has been watched for its whole term and has not changed, so no two
machines' clocks are ever compared.
"""

import contextlib
import logging
import threading
import time
import uuid

from fuel_stream.exceptions import StoreBusyError
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import Fetched, ServiceError, Version
from fuel_stream.storage.remote.names import LEASE

logger = logging.getLogger(__name__)

TERM_SECONDS = 20.0
RENEWAL_SECONDS = 2.0
# A renewal that stalls must be tried again well within the term.
_RENEWAL_TIMEOUTS = (5.0, 10.0)

# This process's leases that could not be deleted. No one need wait for those.
_abandoned: set[bytes] = set()


def _holder(lease: Fetched | None) -> bytes | None:
    return None if lease is None else lease.data.partition(b" ")[0]


def holder_of(bucket: BucketClient) -> bytes | None:
    return _holder(bucket.get(LEASE))


class Lease:
    def __init__(self, bucket: BucketClient) -> None:
        self._bucket, self.name = bucket, uuid.uuid4().hex.encode()
        self._version: Version | None = None
        self._stopped = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> None:
        """Take the lease, or raise as soon as its holder is seen to be alive."""
        try:
            if not self._write(self._bucket):
                self._version = self._wait_for_expiry()
                if not self._write(self._bucket):
                    raise self._busy_error()
        except BaseException:
            _abandoned.add(self.name)
            raise
        self._renewer.start()

    def _write(self, bucket: BucketClient) -> bool:
        # An object's version may be a hash of its content, so each renewal must differ.
        data = self.name + b" " + uuid.uuid4().hex.encode()
        version = bucket.put_if(LEASE, data, self._version)
        # A put may have gone through although its answer was lost.
        if version is None and (found := bucket.get(LEASE)) and _holder(found) == self.name:
            version = found.version
        if version is not None:
            self._version = version
        return version is not None

    def _wait_for_expiry(self) -> Version | None:
        first, start = self._bucket.get(LEASE), time.monotonic()
        has_warned = False
        while first is not None and _holder(first) not in _abandoned:
            if (waited := time.monotonic() - start) >= TERM_SECONDS:
                break
            if waited > 2 * RENEWAL_SECONDS and not has_warned:
                message = "Waiting up to %d seconds for a stopped writer's lease on %s to expire."
                logger.warning(message, TERM_SECONDS - waited + 1, self._bucket.url)
                has_warned = True
            time.sleep(RENEWAL_SECONDS / 4)
            if (now := self._bucket.get(LEASE)) is None:
                return None
            if now.data != first.data:
                raise self._busy_error()
        return None if first is None else first.version

    def _busy_error(self) -> StoreBusyError:
        return StoreBusyError(
            f"Another writer is saving to {self._bucket.url}. Wait for it to finish, or stop it; "
            f"its lease expires {TERM_SECONDS:g} seconds after its process ends."
        )

    def _keep_renewing(self) -> None:
        bucket = self._bucket.with_timeouts(_RENEWAL_TIMEOUTS)
        while not self._stopped.wait(RENEWAL_SECONDS):
            # The service may come back, and an interpreter that is exiting starts no threads.
            with contextlib.suppress(ServiceError, RuntimeError):
                if not self._write(bucket):
                    return

    def is_held(self) -> bool:
        return holder_of(self._bucket) == self.name

    def check(self) -> None:
        """Raise unless the lease is still ours. Each step that others can see comes after this."""
        if not self.is_held():
            raise StoreBusyError(
                f"This save lost its lease on {self._bucket.url}: it was out of touch for over "
                f"{TERM_SECONDS:g} seconds and another writer took over, or the lease was deleted. "
                "Make the same call again once no other writer is running."
            )

    def abandon(self) -> None:
        """Stop renewing, and ask nothing more of the service."""
        if not self._stopped.is_set():
            self._stopped.set()
            _abandoned.add(self.name)
            self._renewer.join(RENEWAL_SECONDS)

    def release(self) -> None:
        self.abandon()
        if self.is_held():
            self._bucket.delete([LEASE])
        _abandoned.discard(self.name)
