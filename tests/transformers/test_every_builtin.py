"""What must hold for every built-in transformer. Add pipelines in `catalogue/`."""

import importlib
import pickle
import pkgutil
import random
from dataclasses import replace

import loky
import numpy as np
import pytest

import fuel_stream.transformers
from fuel_stream.core.randomness import generators_in, get_states
from fuel_stream.core.spec import common_spec, fits, same_dtype, spec_of_value
from fuel_stream.parallel import background
from fuel_stream.parallel.workers import WorkerConfig
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.epochs import rewind
from fuel_stream.streams.stage import stages
from fuel_stream.testing import _compare, assert_resumable
from fuel_stream.transformers.batching import split_batch
from tests.transformers import catalogue


def modules_of(package):
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


MODULES = modules_of(catalogue)
ENTRIES = [pair for module in MODULES for pair in getattr(module, "ENTRIES", {}).items()]
BASES = {base for module in MODULES for base in getattr(module, "BASES", ())}


@pytest.fixture(scope="module")
def one_process():
    with loky.ProcessPoolExecutor(1) as executor:
        yield executor


@pytest.fixture(params=[name for name, _ in ENTRIES])
def entry(request, monkeypatch):
    if request.param == "MultiProcessing":
        # Starting a process for each stream would take longer than all the other entries.
        config = WorkerConfig(1, executor=request.getfixturevalue("one_process"))
        monkeypatch.setattr(background, "WorkerConfig", lambda count: config)
    return dict(ENTRIES)[request.param]


@pytest.fixture
def stream(entry):
    stream = entry.build()
    yield stream
    stream.close()


def examples_in(stream, items):
    if stream.produces_examples:
        return items
    return [example for batch in items for example in split_batch(batch, stream.sources)]


def test_declared_spec_equals_what_is_yielded(entry, stream):
    spec, examples = stream.spec, examples_in(stream, list(stream))
    assert tuple(spec) == stream.sources
    assert examples
    assert all(type(example) is tuple for example in examples)
    for (name, declared), values in zip(spec.items(), zip(*examples, strict=True), strict=True):
        seen = [spec_of_value(value) for value in values]
        # An empty list has no dtype.
        seen = [replace(own, dtype=declared.dtype) if own.dtype is None else own for own in seen]
        for own in seen:
            assert declared.dtype is None or same_dtype(own.dtype, declared.dtype), name
            assert declared.shape is None or fits(own.shape, declared.shape), name
            assert declared.axis_labels is None or len(declared.axis_labels) == len(own.shape)
        if name not in entry.vague:
            assert replace(declared, axis_labels=None) == common_spec(seen), name


def test_axis_labels_are_a_view_of_the_spec(stream):
    batch = () if stream.produces_examples else ("batch",)
    labels = {name: axes for name, axes in (stream.axis_labels or {}).items() if axes is not None}
    known = {name: s.axis_labels for name, s in stream.spec.items() if s.axis_labels is not None}
    assert labels == {name: batch + axes for name, axes in known.items()}


def test_declared_counts_equal_what_is_yielded(entry, stream):
    declared, items = (stream.num_examples, stream.num_batches), list(stream)
    actual = len(examples_in(stream, items)), None if stream.produces_examples else len(items)
    for count, true_count in zip(declared, actual, strict=True):
        assert count == true_count or (count is None and not entry.counted)


def test_describing_reads_no_item_and_draws_no_number(stream, monkeypatch):
    def random_state():
        owners = [o for s in stages(stream) for o in (s, s.iteration_scheme)]
        own = get_states(generator for owner in owners for generator in generators_in(owner))
        return own, np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate()

    reads, before = [], random_state()
    for stage in stages(stream):
        for reader in filter(None, [stage, getattr(stage, "dataset", None)]):
            monkeypatch.setattr(reader, "get_data", lambda *args, **kwargs: reads.append(args))
    repr((stream.spec, stream.axis_labels, stream.num_examples, stream.num_batches))
    assert not reads
    assert random_state() == before
    assert all(stage.stage_progress is None for stage in stages(stream))


def test_iterator_pickles_mid_epoch(stream):
    iterator = stream.get_epoch_iterator()
    next(iterator)
    copy = pickle.loads(pickle.dumps(iterator))
    try:
        _compare(list(copy), list(iterator), "The copy's remainder")
        _compare(list(copy.data_stream), list(stream), "The copy's next epoch")
    finally:
        copy.data_stream.close()


@pytest.mark.slow
def test_checkpoints_restore_at_every_step(entry):
    assert_resumable(entry.build)


def test_rewinding_gives_the_first_epoch_again(stream):
    first = list(stream)
    next(iter(stream))
    rewind(stream)
    _compare(list(stream), first, "The rewound stream")


def test_as_dict_names_the_same_values(entry, stream):
    other = entry.build()
    dicts = list(other.get_epoch_iterator(as_dict=True))
    other.close()
    _compare(dicts, [dict(zip(stream.sources, item, strict=True)) for item in stream], "as_dict")


def test_every_builtin_has_an_entry():
    builtins = {
        value
        for module in modules_of(fuel_stream.transformers)
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, AbstractDataStream)
        if value.__module__ == module.__name__ and not name.startswith("_")
    }
    used = set()
    for _, entry in ENTRIES:
        stream = entry.build()
        used.update(map(type, stages(stream)))
        stream.close()
    assert sorted(cls.__name__ for cls in builtins - used - BASES) == []
    # Being called a base excuses a class only if a subclass of it is tested.
    assert [base for base in BASES if not any(issubclass(cls, base) for cls in used)] == []
    assert len(dict(ENTRIES)) == len(ENTRIES), "Two entries have one name."
