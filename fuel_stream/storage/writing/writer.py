"""Writes items into a staged store, split by split."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fuel_stream.core.spec import SourceSpec
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.writing.container import ArrayWriters, Container
from fuel_stream.storage.writing.journal import Journal
from fuel_stream.storage.writing.split import SplitWriter, open_split


class StoreWriter:
    """Builds a store in a staging folder.

    Parameters
    ----------
    folder
        Where the blocks are staged.
    manifest
        A new one, or that of the commit to be resumed.
    container
        What builds the manifest's format from the staged arrays.
    """

    def __init__(self, folder: Path, manifest: Manifest, container: Container) -> None:
        self.manifest = manifest
        self.container = container
        self.container.check(manifest)
        self.arrays = ArrayWriters(folder, manifest, container.layout, container.array_writer)

    @classmethod
    def resume(cls, folder: Path, journal: Journal, container: Container) -> "StoreWriter":
        """Go back to a commit; raise OSError if what it counts on is missing or damaged."""
        writer = cls(folder, journal.manifest, container)
        # The earlier run may have started arrays after its last commit.
        for file in folder.glob("*.*"):
            if file.stem not in journal.arrays:
                file.unlink()
        for key, staged in writer.arrays.items():
            staged.resume(journal.arrays[key], journal.pending[key], journal.manifest.complete)
        if journal.manifest.complete:
            container.check_sealed(writer.arrays)
        return writer

    def open_split(
        self,
        name: str,
        spec: Mapping[str, SourceSpec],
        batched: bool,
        settled: Collection[str] = (),
    ) -> SplitWriter:
        """Start a split, or continue the last. The `settled` sources may not change their kind."""
        return open_split(self.arrays, name, spec, batched, settled)

    def commit(self, job: dict[str, Any]) -> Journal:
        """Make all that has been added durable, and give the journal that will say so."""
        states = {key: staged.commit() for key, staged in self.arrays.items()}
        pending = {key: bytes(staged.pending) for key, staged in self.arrays.items()}
        return Journal(self.manifest, job, states, pending)

    def seal(self) -> None:
        """Write the last blocks. Nothing can be added afterwards."""
        if not self.manifest.complete:
            self.arrays.seal()
            self.manifest.complete = True

    def assemble(self) -> Path:
        """Build the durable, finished store from the sealed arrays. It can be run again."""
        return self.container.assemble(self.manifest, self.arrays)
