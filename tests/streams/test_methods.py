"""The methods that work on rows by name."""

import itertools
import json
import random
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest

import fuel_stream as fs
from fuel_stream.exceptions import SpecError, StaleStoreError
from tests.preprocess.folders import assert_equals_rebuild, photos, write

PETS = fs.SourceSpec("int64", (), categories=["cat", "dog"])


def table(count=6):
    columns = {"x": np.arange(count), "label": np.arange(count) % 2}
    return fs.IndexableDataset(columns, spec={"label": PETS})


def column(stream, name):
    return [row[name] for row in stream.dicts()]


def square(row):
    return {"square": row["x"] ** 2}


def jitter(row):
    return {"noise": np.random.rand() + random.random()}


def test_a_chain_of_methods():
    stream = (
        table()
        .filter(lambda row: row["x"] != 1)
        .map(lambda row: {"b": row["x"] * 2, "a": -row["x"]}, drop="x")
        .flat_map(lambda row: ({"copy": n} for n in range(2)))
        .keep("copy", "b")
        .take(7)
    )
    assert stream.sources == ("copy", "b")
    batches = [{k: list(v) for k, v in b.items()} for b in stream.batch(4).dicts()]
    assert batches == [
        {"copy": [0, 1, 0, 1], "b": [0, 0, 4, 4]},
        {"copy": [0, 1, 0], "b": [6, 6, 8]},
    ]
    assert len(list(stream.batch(4, drop_last=True))) == 1


def test_new_keys_follow_the_sources_and_untouched_ones_keep_their_spec():
    def edit(row):
        row["z"], row["x"], row["y"] = 1, row["x"] / 2, 2
        return row

    for stream in table().map(edit), table().stream(2).map(edit):
        assert stream.sources == ("x", "label", "z", "y")
        assert stream.spec["x"].dtype is None
        assert stream.categories == {"label": ["cat", "dog"]}
    assert table().map(square).spec["x"].dtype == "int64"
    assert table().map(square, spec={"square": PETS}).categories["square"] == ["cat", "dog"]
    assert table().stream(4).map(square).num_examples == 6


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda d: d.map(lambda r: {"ab"[r["label"]]: 0}), SpecError, r"\('b',\), but \('a',\)"),
        (lambda d: d.map(lambda r: (r["x"],)), TypeError, "must give a dict"),
        (lambda d: d.flat_map(lambda r: [r["x"]]), TypeError, "must give a dict"),
        (lambda d: d.map(lambda r: {"label": r["label"] * 5 or r["label"]}), SpecError, "spec="),
        (lambda d: d.map(square, drop="lable"), ValueError, "Did you mean 'label'"),
        (lambda d: d.map(square, spec={"y": PETS}), ValueError, "'y'"),
        (lambda d: d.keep("lable"), ValueError, "Did you mean 'label'"),
        (lambda d: d.keep(), ValueError, "one or more"),
        (lambda d: d.map(lambda r: {"y": r["lable"]}), KeyError, "Did you mean 'label'"),
        (lambda d: d.flat_map(lambda r: [r["lable"]]), KeyError, "Did you mean 'label'"),
        (lambda d: d.filter(lambda r: r["lable"]), KeyError, "Did you mean 'label'"),
        (lambda d: d.stream(2).filter(bool), ValueError, "Put filter before batch"),
    ],
)
def test_a_mistake_is_named_and_never_skipped(build, error, words):
    with pytest.raises(error, match=words):
        list(build(table()).pipe(fs.SkipErrors))


def test_sources_are_learned_only_when_they_are_needed(tmp_path):
    def noted(row):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        return square(row)

    def stream():
        numbers = fs.IndexableDataset({"x": np.arange(4)})
        return numbers.map(noted).filter(lambda row: row["x"]).map(lambda row: {"y": 1})

    built = stream()
    assert "map(noted)" in repr(built)
    assert "map(noted)" in built._repr_html_()
    assert not (tmp_path / "calls").exists()
    assert built.sources == ("x", "square", "y")
    built.save(tmp_path / "a.h5")
    (tmp_path / "calls").unlink()
    stream().save(tmp_path / "a.h5")
    assert not (tmp_path / "calls").exists()


def test_broken_first_rows_and_empty_streams_do_not_stand_in_the_way():
    def picky(row):
        return {"y": int(str(row["x"]) if row["x"] > 1 else "no")}

    assert column(table().map(picky).pipe(fs.SkipErrors), "y") == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="invalid literal"):
        list(table(2).map(picky))
    empty = table().filter(lambda _: False).map(square, drop="x")
    assert (empty.sources, list(empty)) == (("label",), [])


def test_learning_and_head_use_up_no_item_draw_or_memory():
    seen, rng = set(), np.random.default_rng(0)

    def first_time(row):
        is_new = row["data"] not in seen
        seen.add(row["data"])
        return {"is_new": is_new, "draw": rng.random()}

    dataset = fs.IterableDataset(n // 2 for n in range(6))
    stream = dataset.map(first_time).map(lambda row: {"twice": 2 * row["data"]})
    assert dataset.head(1) == [{"data": 0}]
    start = stream.head(3)
    rows = list(stream.dicts())
    assert start == rows[:3]
    assert [row["is_new"] for row in rows] == [True, False] * 3
    assert [row["draw"] for row in rows] == np.random.default_rng(0).random(6).tolist()
    with pytest.raises(ValueError, match="one-shot"):
        list(stream)


def test_a_memory_that_cannot_be_put_back_is_refused():
    numbers = (n for n in itertools.count())
    with pytest.raises(ValueError, match="cannot be put back"):
        list(table().map(lambda _: {"id": next(numbers)}))


SCRIPT = """
import functools, sys
import numpy as np, pandas as pd
import fuel_stream as fs

table = None
cached = functools.cache(lambda: np.load("scale.npy"))

def lazy(row):
    global table
    table = pd.Series(np.load("scale.npy")) if table is None else table
    return {"y": row["x"] * table[0]}

function = lazy if sys.argv[1] == "lazy" else lambda row: {"y": row["x"] * cached()[0]}
stream = fs.IndexableDataset({"x": np.arange(3)}).map(function).keep("y")
print(stream.save("a.h5", if_exists="refresh")[2][0])
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["lazy", "cached"])
def test_a_file_that_is_read_only_while_the_sources_are_learned_is_an_input(way, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    for scale in 1, 5:
        np.save(tmp_path / "scale.npy", [scale])
        command = [sys.executable, "script.py", way]
        printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
        assert int(printed) == 2 * scale


def test_head_leaves_a_stream_where_it_was():
    stream, twin = (table(20).stream(3, shuffle=True, seed=1).map(square) for _ in range(2))
    epoch = iter(stream)
    items = [next(epoch)]
    assert len(stream.head(4)) == 4
    items += [*epoch, *stream]
    np.testing.assert_equal(items, [*twin, *twin])
    dataset = table(3)
    first = column(table(3).stream(shuffle=True), "x")
    assert [row["x"] for row in dataset.stream(shuffle=True).head(9)] == first
    assert column(dataset.stream(shuffle=True), "x") == first


def test_head_shows_a_table_with_thumbnails():
    pytest.importorskip("PIL")
    columns = {"text": ["<b>\x1b[2J", "x" * 500], "image": np.zeros((2, 3, 9, 9), "u1")}
    rows = fs.IndexableDataset({**columns, "label": [1, 0]}, spec={"label": PETS}).head()
    heading, first, second = repr(rows).splitlines()
    assert heading.split() == ["text", "image", "label"]
    assert first.split() == [r"<b>\x1b[2J", "uint8", "(3,", "9,", "9)", "1", "(dog)"]
    assert len(second) < 100
    assert rows._repr_html_().count('<img src="data:image/png') == 2
    assert "<b>" not in rows._repr_html_()


def test_a_store_of_batches_gives_its_examples(quick_path):
    saved = table().stream(4).save(quick_path / "a.h5")
    assert column(saved.filter(lambda row: row["label"]), "x") == [1, 3, 5]
    assert [len(x) for x, _ in saved.save(quick_path / "b.h5").stream()] == [4, 2]


def test_keep_on_a_dataset_reads_only_those_sources(quick_path):
    rows = fs.IndexableDataset({"path": ["missing"]}).with_files({"data": "path"})
    assert list(rows.keep("path")) == [("missing",)]


def test_a_source_or_an_attribute_wins_over_a_method_and_counts(quick_path):
    dataset = fs.IndexableDataset({"map": [1], "head": [2]})
    assert (dataset.map, dataset.head) == ([1], [2])
    assert list(fs.Dataset.keep(dataset, "head")) == [(2,)]

    class Scaled(fs.Transformer):
        def transform_example(self, example):
            return example[0] * self.keep * self.batch, example[1]

    def save(keep):
        stream = Scaled(table().stream(), produces_examples=True)
        stream.keep, stream.batch = keep, 2
        return fs.preprocess_dataset(stream, quick_path / "a.h5")

    save(1)
    with pytest.raises(StaleStoreError, match="keep"):
        save(2)


def test_a_store_is_reused_updated_and_goes_stale(quick_path):
    def stream(factor=2):
        return (
            fs.FileDataset(folder)
            .filter(lambda row: b"7" not in row["data"])
            .flat_map(lambda row: [{"word": word} for word in row["data"].split()], drop="data")
            .map(lambda row: {"size": factor * len(row["word"])})
        )

    write(folder := quick_path / "data", photos(20))
    (learned := stream()).head()
    first = learned.save(path := quick_path / "a.h5")
    assert stream().save(path)._selection.identity == first._selection.identity
    write(folder, photos(1, 20))
    assert stream().save(path, if_exists="update").last_update == (20, 1, 0)
    assert_equals_rebuild(stream(), path)
    with pytest.raises(StaleStoreError, match=r"map\(<lambda>\)"):
        stream(3).save(path)


def test_the_default_seed_counts_only_for_a_function_that_draws(quick_path, request):
    request.addfinalizer(partial(setattr, fs.config, "default_seed", fs.config.default_seed))
    for function in square, jitter:
        table().map(function).save(quick_path / f"{function.__name__}.h5")
    fs.config.default_seed = 5
    table().map(square).save(quick_path / "square.h5")
    with pytest.raises(StaleStoreError, match="seed"):
        table().map(jitter).save(quick_path / "jitter.h5")


def rarely(row):
    return {"noise": np.random.rand() if row["x"] % 5 == 4 else 0.0}


@pytest.mark.parametrize("function", [jitter, rarely])
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_global_draws_are_seeded_for_each_row(function, workers, quick_path):
    def stream(**options):
        return table(40).filter(lambda row: row["x"] != 2).map(function, **options)

    before, serial = np.random.get_state()[1].tolist(), stream()
    first, second = column(serial, "noise"), column(serial, "noise")
    assert np.random.get_state()[1].tolist() == before
    assert first != second
    assert column(stream(seed=7), "noise") != first
    epoch = iter(parallel := stream().pipe(fs.Parallel, workers))
    assert [item[2] for item in itertools.islice(epoch, 11)] == first[:11]
    resumed = iter(stream())
    resumed.load_state_dict(json.loads(json.dumps(epoch.state_dict())))
    parallel.close()
    assert [item[2] for item in resumed] == first[11:]
    assert column(stream().save(quick_path / "a.h5", workers=workers), "noise") == first


def own_generator(row):
    return {"noise": np.random.default_rng(row["x"]).random()}


@cache
def weights():
    return np.random.rand(3) * 0


def loads_once(row):
    return {"y": weights() + row["x"]}


@pytest.mark.parametrize("function", [own_generator, loads_once])
def test_a_function_whose_rows_do_not_draw_globally_is_not_random(function, quick_path):
    table(20).map(function).save(path := quick_path / "a.h5", if_exists="update")
    assert table(21).map(function).save(path, if_exists="update").last_update == (20, 1, 0)


def test_draws_that_show_only_as_a_library_runs_are_seeded(quick_path):
    torch = pytest.importorskip("torch")
    dropout = torch.nn.Dropout()

    def stream():
        return table(9).map(lambda _: {"kept": dropout(torch.ones(40)).tolist()})

    first, second = column(serial := stream(), "kept"), column(serial, "kept")
    assert first != second
    for each in stream(), serial, stream():
        assert [row.tolist() for row in column(each.save(quick_path / "a.h5"), "kept")] == first
    with pytest.warns(UserWarning, match="cannot run in threads: it seeds"):
        assert column(stream().pipe(fs.Parallel, 2, backend="thread"), "kept") == first


@pytest.mark.slow
def test_a_torchvision_transform_needs_no_argument():
    torch, v2 = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")
    from torchvision import tv_tensors

    transform = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])

    def augment(row):
        size = row["mask"].shape
        boxes = tv_tensors.BoundingBoxes(row["boxes"], format="XYXY", canvas_size=size)
        image, mask = tv_tensors.Image(row["image"]), tv_tensors.Mask(row["mask"])
        return transform({"image": image, "mask": mask, "boxes": boxes})

    def stream():
        images = np.random.default_rng(0).integers(0, 255, (12, 3, 16, 16), "u1")
        boxes = [np.tile(np.float32([2, 2, 9, 12]), (1 + n % 2, 1)) for n in range(12)]
        columns = {"image": images, "mask": images[:, 0] // 128, "boxes": boxes}
        return fs.IndexableDataset(columns).stream(shuffle=True, seed=0).map(augment)

    def values(items):
        return [[torch.as_tensor(value).tolist() for value in item] for item in items]

    first, second = values(serial := stream()), values(serial)
    assert sorted(first) != sorted(second)
    parallel = stream().pipe(fs.Parallel, 2)
    assert values(parallel) == first
    assert "map(augment)" in repr(parallel)
    assert "process" in parallel.placements()[id(parallel.data_stream)].replace("this process", "")
    epoch = iter(parallel)
    assert values(itertools.islice(epoch, 5)) == second[:5]
    (resumed := iter(stream())).load_state_dict(epoch.state_dict())
    parallel.close()
    assert values(resumed) == second[5:]


def test_every_public_class_is_a_name_of_the_package_and_loads_on_first_use():
    assert {"JSONLinesDataset", "Tokenize", "LengthSampler", "PatchDataset"} <= set(dir(fs))
    assert fs.image.Resize.__name__ == "Resize"
    assert not hasattr(fs, "Nothing")
    code = "import sys, fuel_stream; from fuel_stream import utils; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"fuel_stream.utils" in loaded
    assert b"fuel_stream.datasets" not in loaded


def masks(count=6):
    spec = {"mask": fs.SourceSpec("int64", (2,), categories=["sky", "road"])}
    columns = {"x": np.arange(count), "mask": np.ones((count, 2), "int64")}
    return fs.IndexableDataset(columns, spec=spec)


def shift_mask(row, first=0):
    if np.min(row["x"]) >= first:
        row["mask"] -= 1
    return row


@pytest.mark.parametrize(
    "build",
    [
        lambda edit: masks().map(edit),
        lambda edit: masks().stream(2).map(edit),
        lambda edit: masks().map(lambda row: {"y": edit(row)["x"]}),
        lambda edit: masks().flat_map(lambda row: [edit(row)]),
    ],
)
def test_codes_that_are_edited_in_place_lose_their_categories_or_raise(build, tmp_path):
    saved = build(shift_mask).save(tmp_path / "all.zarr")
    assert not saved.categories
    assert not saved["mask"].any()
    assert build(partial(shift_mask, first=9)).categories == {"mask": ["sky", "road"]}
    for read in list, lambda stream: stream.save(tmp_path / "late.zarr"):
        with pytest.raises(SpecError, match=r"changed source 'mask'.*spec="):
            read(build(partial(shift_mask, first=4)))


def test_workers_notice_codes_that_are_edited_in_place(tmp_path):
    with pytest.raises(SpecError, match="changed source 'mask'"):
        masks(400).map(partial(shift_mask, first=300)).save(tmp_path / "a.zarr", workers=2)


def test_codes_with_a_spec_of_their_own_may_be_edited_in_place():
    spec = {"mask": fs.SourceSpec("int64", (2,), categories=["road"])}
    stream = masks().map(partial(shift_mask, first=4), spec=spec)
    assert len(list(stream)) == 6
    assert stream.categories == {"mask": ["road"]}


def test_a_mapping_that_adds_sources_may_not_edit_codes_in_place():
    def edit(item):
        return (shift_mask({"x": item[0], "mask": item[1]}, first=4)["x"],)

    with pytest.raises(SpecError, match="changed source 'mask'"):
        list(masks().stream().pipe(fs.Mapping, edit, add_sources="y").batch(3))


def test_keep_and_head_explain_misuse():
    with pytest.raises(TypeError, match=r'keep\("a", "b"\)'):
        table().keep(["x", "label"])
    for value in 3, [3]:
        with pytest.raises(ValueError, match="Look at a whole batch"):
            table().stream(3).map(lambda row, value=value: {"n": value}).head()


def test_a_dataset_has_pipe_and_batch(tmp_path):
    dataset = fs.IndexableDataset({"x": np.arange(5)})
    in_batches = dataset.batch(3).save(tmp_path / "a.zarr")
    for own in (dataset, in_batches, fs.IterableDataset({"x": range(5)})):
        assert [x for (x,) in own.pipe(fs.ScaleAndShift, 2, shift=1)] == [1, 3, 5, 7, 9]
        assert [list(x) for (x,) in own.batch(2)] == [[0, 1], [2, 3], [4]]
        assert len(list(own.batch(2, drop_last=True))) == 2


def test_a_source_named_batch_or_pipe_hides_the_method():
    dataset = fs.IndexableDataset({"batch": [1], "pipe": [2]})
    assert (list(dataset.batch), list(dataset.pipe)) == ([1], [2])


@pytest.mark.parametrize("name", ["stream", "split", "select", "to_arrow"])
def test_a_stream_says_to_save_for_what_only_a_dataset_has(name):
    stream = fs.IndexableDataset({"x": [1]}).map(dict)
    with pytest.raises(AttributeError, match=rf"only a dataset has {name}\(\). Call save"):
        getattr(stream, name)
    assert not any(hasattr(stream, own) for own in (name, "__len__", "__getitem__"))
    mixed = type("Mixed", (fs.DataStream, type("Mixin", (), {name: "own"})), {})
    assert getattr(mixed(fs.IterableDataset({"x": [1]})), name) == "own"


def test_splitting_a_dataset_that_is_read_in_order_names_save_and_filter(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    with pytest.raises(TypeError, match=r"save\(path\).*filter\("):
        fs.JSONLinesDataset(path, ["x"]).split({"a": 0.5, "b": 0.5})
