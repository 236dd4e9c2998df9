"""What the maker of the fixtures and their tests share."""

import hashlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse
from PIL import Image

from tests.release import added, saves, sources, stages, user_code


class Release(NamedTuple):
    """What a release was run over."""

    pipelines: dict
    in_torch: list
    stores: dict


_FIRST = Release(
    {**stages.PIPELINES, **sources.PIPELINES, **user_code.PIPELINES},
    ["augmented", "ChunkSampler", "Shuffle-dense-batches", "stream-shuffle-True-rank-0-of-2"],
    saves.STORES,
)
# By commit, as both call themselves 0.1.0.
RELEASES = {
    "1d8cc2c": _FIRST,
    "ffb74d0": Release(
        _FIRST.pipelines | added.PIPELINES,
        _FIRST.in_torch + added.IN_TORCH,
        _FIRST.stores | added.STORES,
    ),
}
# The last release has them all.
PIPELINES, _, STORES = list(RELEASES.values())[-1]


def archive_of(commit):
    return Path(__file__).with_name(f"{commit}.tar.xz")


def truncating_blend():
    """Make Pillow blend as it did when the releases were recorded. From 13.1 on, it rounds."""

    def blend(first, second, alpha):
        start, end = np.asarray(first, "float32"), np.asarray(second, "float32")
        return Image.fromarray((start + alpha * (end - start)).clip(0, 255).astype("uint8"))

    return mock.patch.object(Image, "blend", blend)


def cases(field):
    """List (commit, name) for each entry that a field of `Release` has in each release."""
    return [(commit, name) for commit, each in RELEASES.items() for name in getattr(each, field)]


def plain(value):
    """Give a value as JSON that tells apart types, dtypes, shapes and contents."""
    if scipy.sparse.issparse(value):
        return {type(value).__name__: plain(value.toarray())}
    if isinstance(value, dict):
        return {"dict": [[key, plain(part)] for key, part in value.items()]}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [plain(part) for part in value]}
    if not hasattr(value, "__array__"):
        return repr(value)
    kind = "array" if isinstance(value, np.ndarray) else type(value).__name__
    array = value.numpy() if kind == "Tensor" else np.asarray(value)
    if array.dtype == object:
        content = [plain(part) for part in array.flat]
    elif array.size > 1000:
        content = hashlib.sha256(array.tobytes()).hexdigest()
    elif array.dtype.kind == "f":
        # The last bits of a sine differ between processors.
        content = " ".join(f"{number:.10g}" for number in array.ravel().tolist())
    else:
        content = str(array.ravel().tolist())
    return {f"{kind} {array.dtype} {array.shape}": content}


def items(iterable):
    return [plain(item) for item in iterable]


def plain_spec(spec):
    return {n: f"{s.dtype} {s.shape} {s.axis_labels} {s.sparse}" for n, s in spec.items()}


def contents(saved):
    """Give all that a user sees of what `preprocess_dataset` returned."""
    if isinstance(saved, dict):
        return {name: contents(split) for name, split in saved.items()}
    found = {"spec": plain_spec(saved.spec), "attrs": saved.attrs, "items": items(saved.stream())}
    # The first release has neither of these.
    found["failures"] = list(map(list, getattr(saved, "failures", [])))
    found["categories"] = plain(dict(getattr(saved, "categories", {})))
    return found


def stamps(folder):
    files = {path.relative_to(folder): path.stat() for path in folder.rglob("*") if path.is_file()}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in files.items()}
