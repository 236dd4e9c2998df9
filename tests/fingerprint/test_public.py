"""Our own objects are described by all that is public about them, and by nothing else."""

import inspect
import io
import itertools
import json
import os
import re
import subprocess
import sys
import tokenize
from pathlib import Path

import numpy as np
import pytest

import fuel_stream
from fuel_stream import SourceSpec, config, datasets, schemes
from fuel_stream import transformers as t
from fuel_stream.fingerprint import describe, differences
from fuel_stream.fingerprint.hooks import described, users_attributes
from fuel_stream.streams import AbstractDataStream
from fuel_stream.utils import do_not_pickle_attributes
from tests.fingerprint import catalogue
from tests.fingerprint.catalogue import XY, arrays, batches, build, examples
from tests.test_public_api import MODULES, exports

ARGUMENTS = catalogue.arguments()
CHANGE_NO_RESULT = {
    *("limit", "max_pixels", "max_line_length", "max_member_size", "missing", "on_non_existent"),
    *("strict", "allow_pickle", "verify", "storage_options", "cache_dir", "cache_bytes"),
    *("driver", "sort_indices", "preload_batch"),
    *("workers", "backend", "executor", "Prefetch.size", "max_store"),
}
# Every transformer inherits these, which only Batch, Cache and subclasses of users can vary.
INHERITED = {"produces_examples", "iteration_scheme"}
# It needs a pyramid, whose level is another array. tests/grids/test_pyramids.py reads those.
NOT_VARIED = {"PatchDataset.level"}
# The other public classes are bases, or are unknown to a description.
NOT_BUILT = {
    *("Dataset", "AbstractDataStream", "Transformer", "SourcewiseTransformer", "ExpectsAxisLabels"),
    *("Configuration", "LoadRequest", "ServerDataStream", "DataIterator", "TorchStream", "Profile"),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("inputs"))
        catalogue.write_inputs()
    return folder


@pytest.fixture
def among_inputs(inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    monkeypatch.setenv("FUEL_DATA_PATH", str(inputs))


def public_classes():
    modules = [name for name in MODULES if "pytorch" not in name]  # PyTorch may be missing.
    exported = (value for module in modules for value in exports(module).values())
    return {value for value in exported if isinstance(value, type)}


def facts(value):
    description = describe([value])
    assert description.unknown == ()
    return description.facts


def parameters(cls):
    """Name the arguments that a class takes, including those that it passes on to its bases."""
    names = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            found = inspect.signature(base.__init__).parameters
            names |= dict.fromkeys(found.keys() - {"self", "kwargs"})
            if "kwargs" not in found:
                break
    return sorted(names)


def is_passed_by_the_class(cls, name, given):
    if name in inspect.signature(cls).parameters:
        return False
    if name not in catalogue.shared():
        return True
    try:
        build(cls, given, name)
    except TypeError as error:
        return "multiple values" in str(error)
    return False


def test_the_catalogue_has_every_public_class():
    concrete = {
        c for c in public_classes() if not (inspect.isabstract(c) or issubclass(c, Exception))
    }
    assert {cls.__name__ for cls in concrete - ARGUMENTS.keys()} <= NOT_BUILT


@pytest.mark.usefixtures("among_inputs")
@pytest.mark.parametrize("cls", ARGUMENTS, ids=lambda cls: cls.__name__)
def test_each_argument_counts_unless_it_changes_no_result(cls):
    given, ignored, expected = ARGUMENTS[cls], set(), set()
    plain = facts(build(cls, given))
    assert facts(build(cls, given)) == plain
    for name in parameters(cls):
        spellings = {name, f"{cls.__name__}.{name}"}
        if spellings & NOT_VARIED or (
            name not in given and (name in INHERITED or is_passed_by_the_class(cls, name, given))
        ):
            continue
        expected |= {name} if spellings & CHANGE_NO_RESULT else set()
        ignored |= {name} if facts(build(cls, given, name)) == plain else set()
    assert ignored == expected


@pytest.mark.usefixtures("among_inputs")
@pytest.mark.parametrize("cls", ARGUMENTS, ids=lambda cls: cls.__name__)
def test_each_public_attribute_counts_when_it_is_assigned(cls):
    value = build(cls, ARGUMENTS[cls])
    if not isinstance(value, datasets.Dataset | AbstractDataStream | schemes.IterationScheme):
        return
    assert users_attributes(value) == {}
    plain, ignored = describe([value]), set()
    for name, old in list(vars(value).items()):
        if not name.startswith("_"):
            vars(value)[name] = "other"
            ignored |= {name} if describe([value]) == plain else set()
            vars(value)[name] = old
    # No item depends on these once the constructor has returned.
    reports = {"path", "root", "filename", "skipped", "vlen_sources", "var_names"}
    reports |= {"start", "stop"} if cls is datasets.PreprocessedDataset else set()
    assert ignored <= {*CHANGE_NO_RESULT, *reports, "size", "data_state"}


def renamed_copy(folder):
    """Copy the package, with other names for its private attributes, classes and modules."""
    package = Path(fuel_stream.__file__).parent
    sources = {path.relative_to(package): path.read_text() for path in package.rglob("*.py")}
    attributes, classes = set(), set()
    for source in sources.values():
        words = [token.string for token in tokenize.generate_tokens(io.StringIO(source).readline)]
        for first, second, name in zip(words, words[1:], words[2:], strict=False):
            if (first, second) == ("self", ".") and re.fullmatch("_[a-z].*", name):
                attributes.add(name)
            if second == "class":
                classes.add(name)
    classes -= {cls.__name__ for cls in public_classes()}
    # Other libraries use these names too, and "_mask" ends the name of a source.
    theirs = {
        "_data",
        "_mask",
        "_fields",
        "_index",
        "_replace",
        "_thread",
        "Pool",
        "Store",
        "Variable",
    }
    private = (attributes | classes) - theirs
    assert len(private) > 500
    assert {"_indexables", "_sources", "RowSampler", "_SavedBatches", "HDF5Array"} <= private
    for path, source in sources.items():
        # Strings are changed too, as some name an attribute.
        text = re.sub(r"\w+", lambda word: word[0] + "_v2" * (word[0] in private), source)
        text = re.sub(r"\b(datasets|transformers)\.(views|arrays)\b", r"\1.\2_v2", text)
        if path.as_posix() in ("datasets/views.py", "transformers/arrays.py"):
            path = path.with_stem(f"{path.stem}_v2")
        (folder / "fuel_stream" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "fuel_stream" / path).write_text(text)
    return folder


@pytest.mark.slow
@pytest.mark.usefixtures("among_inputs")
def test_renaming_what_is_private_changes_no_description(tmp_path):
    def described_by(folder):
        environment = {**os.environ, "PYTHONPATH": str(folder)}
        command = [sys.executable, "-P", catalogue.__file__]
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stderr
        package, descriptions = json.loads(run.stdout)
        assert Path(package).parents[1] == folder
        return descriptions

    ours = described_by(Path(fuel_stream.__file__).parents[1])
    assert [name for name, (_, _, unknown) in ours.items() if unknown] == []
    assert described_by(renamed_copy(tmp_path)) == ours


@pytest.mark.usefixtures("among_inputs")
def test_running_changes_no_description():
    built = (build(cls, given) for cls, given in catalogue.arguments().items())
    streams = [v.stream() if isinstance(v, datasets.Dataset) else v for v in built]
    for stream in (*streams, *catalogue.pipelines().values()):
        # A generator counts by its state, which a save rewinds first.
        is_stream = isinstance(stream, AbstractDataStream) and not getattr(stream, "rng", None)
        if is_stream and type(stream).__name__ not in ("ImagesFromBytes", "MultiProcessing"):
            before = facts(stream)
            list(itertools.islice(stream, 3))
            stream.close()
            assert facts(stream) == before, stream.stage_title


def test_a_new_option_counts_only_when_it_is_used_and_a_revision_always():
    def version(options, **members):
        def __init__(self, data_stream, count, option=0):
            t.Take.__init__(self, data_stream, count)
            self.option = option

        members |= {"__init__": __init__} if options is not None else {}
        cls = type("Take", (t.Take,), {"__module__": t.Take.__module__, **members})
        return facts(cls(examples(), 2, **options or {}))

    assert facts(t.Take(examples(), 2)) == version(None) == version({})
    assert version({}) != version({"option": 1})
    assert version(None) == version(None, _revision=1) != version(None, _revision=2)


def test_what_has_no_public_description_is_unknown():
    class Take(t.Take):
        __module__ = t.Take.__module__

        def __init__(self, data_stream, hidden):
            super().__init__(data_stream, 2)
            self._hidden = hidden

    for value in Take(examples(), 1), iter(examples()):
        assert describe(value).unknown
        assert describe([value]).unknown


@pytest.mark.parametrize("make", [arrays, examples, lambda: t.Flatten(examples())])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sources", ("y", "x")),
        ("axis_labels", {"x": ("a",)}),
        ("spec", {"x": SourceSpec("f4")}),
        ("categories", {"x": ["cat"]}),
        ("stateless", False),
        ("num_examples", 3),
        ("example_iteration_scheme", schemes.SequentialExampleScheme(2)),
        ("get_data", catalogue.same),
    ],
)
def test_what_is_assigned_after_construction_counts(make, name, value):
    setattr(changed := make(), name, value)
    assert facts(changed) != facts(make())


@pytest.mark.parametrize(
    ("setting", "value", "make"),
    [
        ("floatX", "float64", lambda: t.ForceFloatX(examples())),
        ("floatX", "float64", lambda: t.Normalize(examples(), 0, 1)),
        ("floatX", "float64", lambda: t.Padding(batches())),
        ("default_seed", 9, lambda: t.Shuffle(examples(), 2)),
        ("default_seed", 9, lambda: schemes.ShuffledScheme(4, 2)),
    ],
)
def test_settings_that_a_constructor_resolves_count(monkeypatch, setting, value, make):
    before = facts(make())
    monkeypatch.setattr(config._settings[setting], "assigned", value)
    assert facts(make()) != before


def test_an_attribute_of_a_subclass_counts_though_we_use_its_name():
    class Padded(t.Padding):
        def __init__(self, stream, value=0, own=0, shapes=None, origins=0):
            super().__init__(stream, value=value)
            self.value, self._multiple, self._origins = own, shapes or 1, origins

    class Limited(t.SkipErrors):
        def __init__(self, stream, limit):
            super().__init__(stream)
            self.limit = limit

    variants = [{}, {"value": 1}, {"own": 1}, {"shapes": 2}, {"origins": 1}]
    assert len({str(facts(Padded(batches(), **each))) for each in variants}) == len(variants)
    assert users_attributes(Padded(batches())).keys() == {"value", "_multiple", "_origins"}
    assert facts(Limited(examples(), 1)) != facts(Limited(examples(), 2))


def test_a_property_of_ours_that_a_subclass_replaces_counts():
    class Numbers(datasets.Dataset):
        provides_sources = sources = ("x", "y")

        def get_data(self, state=None, request=None):
            raise NotImplementedError

    assert facts(Numbers(("x",))) != facts(Numbers(("y",)))


def test_inputs_count_only_inside_another_value_even_if_a_subclass_assigns_them():
    class Old(t.Transformer):
        def __init__(self, stream):
            self.data_stream, self.child_epoch_iterator = stream, iter(stream)

    for cls in t.Flatten, Old:
        assert describe(cls(examples())) == describe(cls(examples(1)))
        assert facts(cls(examples())) != facts(cls(examples(1)))


def test_attributes_that_are_not_pickled_are_neither_loaded_nor_counted():
    @do_not_pickle_attributes("indexables", "table")
    class Lazy(datasets.IndexableDataset):
        def __init__(self, values):
            super().__init__(values)
            self.table = values

        def load(self):
            raise AssertionError

    assert facts(Lazy(XY)) == facts(Lazy(XY + 1))


def test_a_change_is_named_by_its_argument_and_stateful_counts_only_if_true():
    before, after = (describe(t.Padding(batches(), multiple=n)).facts for n in (1, 8))
    assert differences(before, after) == ["multiple was added as 8"]
    found = [described(t.Filter(examples(), np.any, stateful=s)) for s in (None, False, True)]
    assert [each.get("stateful") for each in found] == [None, None, True]
    assert found[0] == found[1]
