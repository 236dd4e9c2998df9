"""What a save may do with whatever is at its path already."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fuel_stream.core.spec import SourceSpec, common_spec, fits, same_dtype
from fuel_stream.exceptions import CorruptStoreError, SpecError, StaleStoreError, StoreError
from fuel_stream.preprocess import staleness
from fuel_stream.preprocess.job import PARTITION_BYTES, Job
from fuel_stream.preprocess.pipeline import Pipeline, call_digest
from fuel_stream.readers.arrow import marks_nulls
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import RESERVED, Manifest

APPENDED = "more data has been appended to it"
_MOST_CHANGES_SHOWN = 12


class PathTakenError(StoreError, FileExistsError):
    """The path holds something that is not ours to replace."""


def existing_manifest(job: Job, target: StoreLocation) -> Manifest | None:
    """Describe the store at `target`; None if there is none, or only one that is to be replaced."""
    if not target.is_store():
        if target.is_vacant():
            return None
        # Another writer may have finished between those two looks.
        if not target.is_store():
            raise PathTakenError(
                f"{target.name} exists and was not written by preprocess_dataset, so it is "
                "left alone whatever if_exists says. Save to another path, or remove it yourself."
            )
    try:
        # The store is not kept open: Windows cannot replace an open file, nor NFS remove one.
        return target.open().manifest
    except CorruptStoreError:
        if job.if_exists in ("reuse", "adopt", "append"):
            raise
        return None


def check_replaceable(target: StoreLocation, manifest: Manifest | None) -> None:
    """Refuse to replace a folder that someone has put other things in."""
    entries = [name for name in target.entries() if name != ".DS_Store"]
    if manifest is None:
        own = {"zarr.json", RESERVED, *(n for n in entries if target.has(f"{n}/zarr.json"))}
    else:
        own = {name.split("/")[0] for name in manifest.files}
    if extra := [name for name in entries if name not in own]:
        raise PathTakenError(
            f"{target.name} also holds {sorted(extra)}, which replacing the store would delete. "
            "Move that away first."
        )


def losses(job: Job, old: Manifest | None, new: Manifest | None = None) -> list[str]:
    """Say what a rebuild would lose of a store. Rows are counted once `new` is there."""
    if old is None or job.if_exists in ("overwrite", "append"):
        return []
    found = ["the rows that were appended to it"] if len(old.pipelines) > 1 else []
    for name, split in old.splits.items():
        if name not in job.streams:
            found.append(f"split {name!r}")
        elif new is not None and 10 * (left := new.splits[name].rows) <= split.rows > 0:
            found.append(f"{split.rows - left} of the {split.rows} rows of split {name!r}")
    return found


def loss_error(job: Job, lost: Sequence[str], staged: object = None) -> StaleStoreError:
    return StaleStoreError(
        f"if_exists={job.if_exists!r} would make {job.location} lose {' and '.join(lost)}.\n"
        "Nothing was changed. Check that all the input is there, or save to another path. If the "
        "loss is meant, pass if_exists='overwrite'"
        + (f", which publishes the rows that are waiting in {staged}." if staged else ".")
    )


def repeat_error(job: Job) -> StaleStoreError:
    return StaleStoreError(
        f"The same pipeline has already put the same input in {job.location}, so this append would "
        "repeat its rows.\nNothing was changed. If that is meant, pass other attrs, such as "
        "attrs={'run': 2}, or another fingerprint=."
    )


def is_repeat(base: Manifest, new: Manifest) -> bool:
    """Check whether an append adds rows, and repeats a call that the store has already had."""
    before, after = (sum(split.rows for split in m.splits.values()) for m in (base, new))
    return after > before and call_digest(new.pipelines[-1]) in calls_in(base)


def calls_in(store: Manifest) -> list[str]:
    """List a digest of each call that has put rows in a store, if it can be compared."""
    last = store.pipelines[-1]
    return [*last.get("earlier_calls", ()), *filter(None, [call_digest(last)])]


def store_changes(manifest: Manifest, pipeline: Pipeline) -> list[str]:
    return [APPENDED] if len(manifest.pipelines) > 1 else staleness.changes(pipeline, manifest)


def with_partitioning(job: Job, *earlier: Manifest | None) -> Job:
    """Partition a job like the first of these stores, unless the job says otherwise."""
    store = next(filter(None, earlier), None)
    was = store.partition_bytes if store else None
    if job.partitioned is False or (job.partitioned is None and was is None):
        return replace(job, partitioned=False)
    return replace(
        job, partitioned=True, partition_bytes=job.partition_bytes or was or PARTITION_BYTES
    )


def partitioning_changes(job: Job, store: Manifest) -> list[str]:
    asked, was = with_partitioning(job, store), store.partition_bytes
    if asked.partitioned != store.partitioned:
        return [f"partitioned changed from {store.partitioned} to {asked.partitioned}"]
    now = asked.partition_bytes
    return [] if now == was else [f"partition_bytes changed from {was} to {now}"]


def stale_error(what: str, found: Sequence[str], remedy: str | None = None) -> StaleStoreError:
    remedy = remedy or "Pass if_exists='refresh' to rebuild it"
    lines = [f"- {line}" for line in found[:_MOST_CHANGES_SHOWN]]
    if len(found) > _MOST_CHANGES_SHOWN:
        lines.append(f"- and {len(found) - _MOST_CHANGES_SHOWN} more")
    return StaleStoreError(
        "\n".join([f"{what} may not match this pipeline:", *lines])
        + f"\nNothing was changed. {remedy}, or save to another path."
    )


def fit_to_append(job: Job, manifest: Manifest) -> Job:
    """Return the job that adds to a store, with the store's settings and its last split's name."""
    for name in ("format", "compression", "block_bytes", "partitioned", "partition_bytes"):
        asked, actual = getattr(job, name), getattr(manifest, name)
        if asked not in (None, actual):
            raise ValueError(f"{job.location} has {name}={actual!r}, so {asked!r} cannot be added.")
    *closed, last = manifest.splits
    if closed and not job.names_splits:
        raise ValueError(
            f"{job.location} has the splits {tuple(manifest.splits)}. Name the one to append to, "
            f"as in {{{last!r}: stream}}: the last split, or a new one."
        )
    streams = job.streams if job.names_splits else {last: job.streams["train"]}
    if early := [name for name in streams if name in closed]:
        raise ValueError(
            f"Rows can be added only to the last split of {job.location}, {last!r}, or to a new "
            f"one, not to {early[0]!r}. Save the store again with if_exists='overwrite'."
        )
    streams = dict(sorted(streams.items(), key=lambda pair: pair[0] != last))
    return replace(job, streams=streams, format=manifest.format, compression=manifest.compression)


def spec_to_append(
    manifest: Manifest, split: str, spec: Mapping[str, SourceSpec], batched: bool
) -> dict[str, SourceSpec]:
    """Return the spec that new items must meet: their own, narrowed by what the store holds."""
    if (info := manifest.splits.get(split)) is not None:
        kinds = ["examples", "batches"]
        if (list(info.parts), info.batched) != (list(spec), batched):
            raise SpecError(
                f"split {split!r} holds {kinds[info.batched]} of {tuple(info.parts)}, so "
                f"{kinds[batched]} of {tuple(spec)} cannot be appended to it.\nMake the stream "
                "match, or append it as a new split."
            )
    result = dict(spec)
    for source, new in spec.items():
        holders = [name for name, s in manifest.splits.items() if source in s.parts]
        holders = [split] if split in holders else [n for n in holders if manifest.splits[n].items]
        if not holders:
            continue
        old = common_spec([manifest.spec(name, source) for name in holders])
        if old.dtype is object and (new.timezone or marks_nulls(new)):
            raise SpecError(
                f"source {source!r}: the store holds Python objects, such as None for a null, but "
                f"the new rows are {new.dtype}, which marks nulls and zones otherwise.\nSave all "
                "the data again with if_exists='overwrite'."
            )
        if not specs_agree(new, old):
            raise SpecError(
                f"source {source!r}: expected {old}, got {new}.\nMake the stream match the store, "
                "or save it to another path."
            )
        if old.dtype is not None:
            result[source] = old
    return result


def specs_agree(new: SourceSpec, old: SourceSpec) -> bool:
    """Check whether a stream's source may fit a stored one."""
    if old.dtype is object:
        return True
    # Objects may be tensors or images, which are saved as arrays.
    is_open = new.dtype is None or new.dtype is object
    dtypes_agree = is_open or old.dtype is None or same_dtype(new.dtype, old.dtype)
    # An axis that is declared to vary may yet turn out to fit: the items themselves will say.
    shapes_agree = new.shape is None or fits(new.shape, old.shape) or None in new.shape
    labels = {new.axis_labels, old.axis_labels} - {None}
    return dtypes_agree and shapes_agree and len(labels) < 2
