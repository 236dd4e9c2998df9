"""Where a store for a URL is built: in the bucket, with a small local temporary folder."""

import contextlib
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Self

from fuel_stream.exceptions import StoreBusyError
from fuel_stream.storage.containers.zarr import MANIFEST_FILE
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import ServiceError
from fuel_stream.storage.remote.container import Claim, RemoteContainer
from fuel_stream.storage.remote.lease import Lease
from fuel_stream.storage.remote.leftovers import delete_partitions, delete_replaced, has_mark
from fuel_stream.storage.remote.names import CLAIM, JOURNAL, STAGING, WORK
from fuel_stream.storage.remote.upload_queue import UploadQueue
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.journal import Journal
from fuel_stream.storage.writing.writer import StoreWriter

logger = logging.getLogger(__name__)


class RemoteStaging(BaseStaging):
    """The staging of one URL. As a context manager, it holds the writer's lease."""

    def __init__(self, bucket: BucketClient) -> None:
        self.path, self.folder = bucket.url, f"{bucket.url}/{STAGING}"
        self._bucket, self.lease, self._uploads = bucket, Lease(bucket), UploadQueue(bucket)
        self._container = RemoteContainer(self._uploads, self.lease)

    @property
    def has_commit(self) -> bool:
        return self._bucket.size(JOURNAL) is not None

    @property
    def commits_sealed(self) -> bool:
        # The old store is about to be withdrawn, so the new one must not depend on this process.
        return True

    def container(self, format: str) -> RemoteContainer:
        return self._container

    def read_journal(self) -> Journal | None:
        found = self._bucket.get(JOURNAL)
        return None if found is None else Journal.from_bytes(found.data)

    def __enter__(self) -> Self:
        self.lease.acquire()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.lease.abandon)
            self.work = Path(tempfile.mkdtemp(prefix="fuel_stream-"))
            on_failure.callback(shutil.rmtree, self.work, ignore_errors=True)
            self._finish_append()
            on_failure.pop_all()
        return self

    def _finish_append(self) -> None:
        """Finish an append that has withdrawn its old store, whose rows are nowhere else.

        Its journal stays, so that the same call made again can tell that it has nothing to add.
        """
        if Claim.read(self._bucket) is None:
            return
        if has_mark(self._bucket):
            delete_replaced(self._bucket, self.lease)
            return
        if self._bucket.size(MANIFEST_FILE) is not None:
            self._bucket.delete([CLAIM])
            return
        try:
            journal = self.read_journal()
            if journal is None or journal.manifest.partitioned:
                return
            if not journal.manifest.complete or journal.job["base"] is None:
                return
            StoreWriter.resume(self.work, journal, self._container).assemble()
        except (OSError, ValueError) as problem:
            if getattr(problem, "errno", None) is not None:
                raise
            logger.warning("The last save of %s cannot be finished: %s", self.path, problem)
            return
        self._container.publish()

    def __exit__(self, *failure: object) -> None:
        # Each further request would only wait out its retries, or disturb another writer's save.
        is_cut_off = isinstance(failure[1], ServiceError | StoreBusyError)
        try:
            self._uploads.close(wait=not is_cut_off)
            if not is_cut_off:
                if not self.has_commit and self.lease.is_held():
                    self._bucket.delete(self._bucket.sizes(WORK))
                    if failure[1] is not None:
                        delete_partitions(self._bucket, self.lease)
                self.lease.release()
        except ServiceError as problem:
            logger.warning("Could not tidy up %s: %s", self.folder, problem)
        finally:
            self.lease.abandon()
            shutil.rmtree(self.work, ignore_errors=True)

    def clear(self) -> None:
        self.lease.check()
        # The journal goes first, since it refers to the rest.
        self._bucket.delete([JOURNAL])
        self._bucket.delete(self._bucket.sizes(WORK))
        delete_partitions(self._bucket, self.lease)
        for file in self.work.iterdir():
            file.unlink()

    def commit(self, journal: Journal) -> None:
        self._uploads.wait()
        self.lease.check()
        self._bucket.put({JOURNAL: journal.to_bytes()})
        self._uploads.sweep()

    def publish(self, store: Path) -> None:
        self._container.publish()

    def finish(self) -> None:
        self._bucket.delete([JOURNAL])
