"""A dataset as Arrow record batches, which all have one schema."""

import contextlib
import functools
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.spec import SourceSpec, declared_spec, is_fixed
from fuel_stream.core.tensors import with_arrays
from fuel_stream.core.values import (
    is_masked,
    is_plain,
    is_sparse,
    stack,
)
from fuel_stream.datasets.spans import read_batches
from fuel_stream.exceptions import SpecError
from fuel_stream.readers.arrow import ArrowRows, pyarrow

_BATCH_BYTES = 8 << 20
_MOST_ROWS = 1 << 16
_SCALARS = frozenset([type(None), bool, int, float, str, bytes])
# Arrow has no times in these units, so they take a finer one.
_FINER_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}

Batch = dict[str, Any]


def arrow_reader(dataset: Any) -> Any:
    """Give a ``pyarrow.RecordBatchReader``. Types that the spec lacks take a pass to find."""
    pa, spec = require("pyarrow", "parquet", "Converting to Arrow"), declared_spec(dataset)
    kinds = {}
    for name, own in spec.items():
        with _converting(name):
            kinds[name] = _stated_type(own) or _original_type(dataset, name)
    batches = _batches(dataset)
    if untyped := [name for name, kind in kinds.items() if kind is None]:
        if dataset.takes_rows:
            kinds |= _found_types(_batches(dataset._narrowed(untyped)), untyped)
        else:
            # It may not give the same rows twice, so they wait on disk.
            batches = _spooled(batches, untyped)
            kinds |= next(batches)
    schema = pa.schema([(str(name), kind) for name, kind in kinds.items()])

    def converted(batch: Batch) -> Any:
        columns = []
        for name, kind in kinds.items():
            with _converting(name):
                columns.append(_column(batch[name], kind, spec[name]))
        return pa.record_batch(columns, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, map(converted, batches))


@contextlib.contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        yield
    except (pyarrow().ArrowException, TypeError, ValueError, OverflowError) as error:
        raise SpecError(
            f"Arrow cannot hold source {name!r}: {str(error).rstrip('.')}. Leave it out with "
            "sources=, or convert it with map and save the result."
        ) from error


def _batches(dataset: Any) -> Iterator[Batch]:
    """Read the rows in order, in batches that grow to about `_BATCH_BYTES`."""
    specs = declared_spec(dataset).values()
    # Sparse rows are about to be made dense.
    dense = sum(8 * (own.shape[0] or 0) for own in specs if own.sparse and own.shape)

    def next_count(count: int, size: int) -> int:
        return min(8 * count, _BATCH_BYTES // (dense + size // count + 1), _MOST_ROWS)

    # Without a block reader, a batch might change the values, as by stacking ints with floats.
    by_example = not (dataset.takes_rows and dataset.block_reader())
    for columns in read_batches(dataset, next_count, by_example=by_example):
        yield dict(zip(dataset.sources, columns, strict=True))


def _spooled(batches: Iterable[Batch], untyped: Sequence[str]) -> Iterator[Batch]:
    """Yield the types that `_found_types` gives, and then the batches."""
    with tempfile.TemporaryFile() as file:

        def written() -> Iterator[Batch]:
            for batch in batches:
                yield batch
                pickle.dump(batch, file)

        yield _found_types(written(), untyped)
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            yield pickle.load(file)


def _stated_type(spec: SourceSpec) -> Any:
    pa = pyarrow()
    if spec.dtype is None or spec.dtype is object or spec.shape is None:
        return None
    if spec.categories and not spec.shape:
        return pa.dictionary(pa.int32(), _names(spec).type)
    if isinstance(spec.dtype, type):
        kind = pa.large_string() if spec.dtype is str else pa.large_binary()
    elif spec.dtype.names:
        fields = {name: spec.dtype[name] for name in spec.dtype.names}
        kind = pa.struct({n: _stated_type(SourceSpec(d.base, d.shape)) for n, d in fields.items()})
    elif spec.dtype.kind not in "biufmM":
        raise TypeError(f"it has no type for {spec.dtype}")
    elif spec.timezone:
        kind = pa.timestamp(np.datetime_data(_arrow_dtype(spec.dtype))[0], spec.timezone)
    else:
        kind = pa.from_numpy_dtype(_arrow_dtype(spec.dtype))
    for size in reversed(spec.shape):
        kind = pa.list_(kind, size) if size else pa.large_list(kind)
    return kind


def _arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "mM":
        return dtype.newbyteorder("=")
    unit = np.datetime_data(dtype)[0]
    # A duration has no days in Arrow, and months have no length, so those are left to fail.
    finer = _FINER_UNITS if dtype.kind == "M" else dict.fromkeys("WDhm", "s")
    return np.dtype(f"{dtype.kind}8[{finer.get(unit, unit)}]")


def _names(spec: SourceSpec) -> Any:
    names = spec.categories or ()
    return pyarrow().array(names if len(set(map(type, names))) == 1 else list(map(str, names)))


def _original_type(dataset: Any, name: str) -> Any:
    """Give the type of a source that is read straight from an Arrow column."""
    column = vars(dataset).get("_indexables", {}).get(name)
    if not (
        isinstance(column, ArrowRows) and column.has_one_type and name in dataset.stated_spec()
    ):
        return None
    return column.kind.value_type if pyarrow().types.is_dictionary(column.kind) else column.kind


def _found_types(batches: Iterable[Batch], names: Sequence[str]) -> dict[str, Any]:
    """Find the type that holds all of each source's values."""
    pa = pyarrow()
    kinds = dict.fromkeys(names, pa.null())
    for batch in batches:
        for name in names:
            with _converting(name):
                # Given all at once, Arrow would take True for 1.0, and cut a time to its date.
                groups: dict[Any, list[Any]] = {}
                for value in map(_plain, batch[name]):
                    key = type(value), getattr(value, "dtype", ""), getattr(value, "tzinfo", "")
                    groups.setdefault(key, []).append(value)
                found = (pa.array(group).type for group in groups.values())
                kinds[name] = functools.reduce(_wider, found, kinds[name])
    return kinds


def _wider(first: Any, second: Any) -> Any:
    pa = pyarrow()
    if all(getattr(kind, "tz", None) for kind in (first, second)) and first.tz != second.tz:
        first, second = (pa.timestamp(kind.unit, "UTC") for kind in (first, second))
    if {first, second} != {pa.string(), pa.binary()}:
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema({"column": kind}) for kind in (first, second)]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    raise TypeError(f"it has both {first} and {second} values")


def _plain(value: Any) -> Any:
    """Give a value in a form that ``pyarrow.array`` takes."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if type(value) is list and all(type(pair) is tuple and len(pair) == 2 for pair in value):
        # A map comes as pairs, whose two parts need not have one type.
        return [{"key": _plain(key), "value": _plain(each)} for key, each in value]
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_sparse(value):
        value = value.toarray()[0] if value.shape[:-1] == (1,) else value.toarray()
    if not isinstance(value := with_arrays(value), np.ndarray):
        return value
    if is_masked(value) or not is_plain(value.dtype):
        return _plain(value.tolist())
    value = value.astype(_arrow_dtype(value.dtype), copy=False)
    return list(map(_plain, value)) if value.ndim > 1 else value[()]


def _column(values: Any, kind: Any, spec: SourceSpec) -> Any:
    pa = pyarrow()
    if not isinstance(spec.dtype, np.dtype) or spec.shape is None:
        column = pa.array(values if spec.dtype is str else list(map(_plain, values)), kind)
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if not pa.types.is_dictionary(kind):
        # A single NaN stands for a null, as it does in pandas.
        return _numbers(values, kind, spec.shape, nan_is_null=not spec.shape)
    codes = np.asanyarray(stack(values))
    indices = pa.array(np.ma.filled(codes, 0), pa.int32(), mask=np.ma.filled(codes < 0, True))
    return pa.DictionaryArray.from_arrays(indices, _names(spec))


def _numbers(values: Any, kind: Any, shape: Any, nan_is_null: bool = False) -> Any:
    """Convert examples that have a NumPy dtype and this shape."""
    pa = pyarrow()
    if not isinstance(values, np.ndarray) and not is_sparse(values) and is_fixed(shape):
        values = stack(values)
    values = values.toarray() if is_sparse(values) else values
    if shape:
        flat: Any
        if isinstance(values, np.ndarray) and values.ndim > 1:
            sizes = np.full(len(values), values.shape[1])
            flat = values.reshape(sizes.sum(), *values.shape[2:])
        else:
            sizes, flat = np.fromiter(map(len, values), np.int64), [v for v in values if len(v)]
            join = np.ma.concatenate if any(map(is_masked, flat)) else np.concatenate
            flat = join(flat) if flat and is_fixed(shape[1:]) else [*itertools.chain(*flat)]
        inner = _numbers(flat, kind.value_type, shape[1:]) if len(flat) else None
        inner = pa.array([], kind.value_type) if inner is None else inner
        if not shape[0]:
            return pa.LargeListArray.from_arrays(np.append(0, sizes.cumsum()), inner)
        if (sizes != shape[0]).any():
            raise ValueError(f"its spec has an axis of {shape[0]}, which an example does not")
        return pa.FixedSizeListArray.from_arrays(inner, shape[0])
    if names := values.dtype.names:
        fields = [_numbers(values[n], kind[n].type, values.dtype[n].shape) for n in names]
        return pa.StructArray.from_arrays(fields, names)
    if is_plain(values.dtype):
        values = values.astype(_arrow_dtype(values.dtype), copy=False)
    return pa.array(values, kind, from_pandas=nan_is_null)
