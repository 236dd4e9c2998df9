import contextlib
import gc
import json
import pickle
import threading
import time

import numpy as np
import pytest
import scipy.sparse

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import (
    Cast,
    Mapping,
    Normalize,
    Prefetch,
    ScaleAndShift,
    SkipErrors,
)
from fuel_stream.transformers.image import CenterCrop, RandomFixedSizeCrop, RandomFlip

torch = pytest.importorskip("torch")
TorchStream = pytest.importorskip("fuel_stream.pytorch").TorchStream
DTYPES = pytest.importorskip("fuel_stream.pytorch.operations").DTYPES

X = {"which_sources": "x"}
LABELS = {"x": ("batch", "channel", "height", "width")}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def pictures(dtype="u1", shape=(22, 3, 9, 11)):
    x = np.random.default_rng(0).uniform(0, 127, shape).astype(dtype)
    return IndexableDataset({"x": x, "y": np.arange(len(x))}, axis_labels=LABELS)


def batches(dtype="u1"):
    return pictures(dtype).stream(4, shuffle=True, seed=1)


def augmented(stream, **draws):
    crops = RandomFixedSizeCrop(stream, (5, 7), **(draws or {"seed": 2}), **X)
    return crops.pipe(RandomFlip, seed=3, **X).pipe(Normalize, [1, 60, 99], [2, 30, 7], 0, **X)


def assert_same(found, expected, device):
    found, expected = list(found), list(expected)
    assert len(found) == len(expected) > 0
    for item, wanted in zip(found, expected, strict=True):
        assert {value.device.type for value in item} == {device}
        assert all(value.is_contiguous() for value in item)
        torch.testing.assert_close([value.cpu() for value in item], list(wanted))


def numpy_rows(monkeypatch, cls):
    """List the sizes of the batches that a stage's NumPy code computes from now on."""
    is_elementwise = cls in (Cast, ScaleAndShift)
    name = "transform_any_source" if is_elementwise else "transform_source_batch"
    sizes, original = [], getattr(cls, name)

    def noting(self, batch, source):
        sizes.append(len(batch))
        return original(self, batch, source)

    monkeypatch.setattr(cls, name, noting)
    return sizes


STAGES = {
    "crop": lambda s: RandomFixedSizeCrop(s, (5, 7), seed=2, **X),
    "whole crop": lambda s: RandomFixedSizeCrop(s, (9, 11), seed=2, **X),
    "Fuel's crop": lambda s: RandomFixedSizeCrop(s, 4, **X),
    "middle": lambda s: CenterCrop(s, (4, 6), **X),
    "flip": lambda s: RandomFlip(s, seed=3, **X),
    "upside down": lambda s: RandomFlip(s, 0.7, axis="height", seed=3, **X),
    "normalize": lambda s: Normalize(s, [1, 60, 99], [2, 30, 7], **X),
    "normalize all": lambda s: Normalize(s, 100_000, 3000),
    "scale": lambda s: ScaleAndShift(s, np.float64(1 / 255), np.arange(11), **X),
    "to half": lambda s: Cast(s, "f2"),
    "to float": lambda s: Cast(s, "f4"),
    "to double": lambda s: Cast(s, "f8"),
}


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_runs_on_the_device_and_gives_the_same_values(name, device, monkeypatch):
    make = STAGES[name]
    plain = [TorchStream(make(batches(dtype))) for dtype in DTYPES]
    expected = [(list(stream), list(stream)) for stream in plain]
    sizes = numpy_rows(monkeypatch, type(make(batches())))
    for dtype, epochs in zip(DTYPES, expected, strict=True):
        stream = TorchStream(make(batches(dtype)), device=device)
        for epoch in epochs:
            assert_same(stream, epoch, device)
    assert not any(sizes)


@pytest.mark.parametrize("dtype", [*DTYPES, "u2", ">f4", "c8", "?"])
def test_any_dtype_and_any_mixture_of_stages_gives_the_same_values(dtype, device):
    def chain():
        stream = batches(dtype).pipe(RandomFlip, seed=0, **X).pipe(ScaleAndShift, 1, 0)
        stream = stream.pipe(ScaleAndShift, 0.25, 0.5, **X).pipe(Cast, "i8", which_sources="y")
        stream = stream.pipe(CenterCrop, 8, **X).pipe(Cast, "i2", which_sources="y")
        return augmented(stream)

    assert_same(TorchStream(chain(), device=device), TorchStream(chain()), device)


def test_a_subclass_runs_its_own_code(device):
    class Doubling(Cast):
        def transform_any_source(self, source_data, source_name):
            return 2 * source_data

    def chain():
        return augmented(batches()).pipe(Doubling, "f4").pipe(Cast, "f8")

    assert_same(TorchStream(chain(), device=device), TorchStream(chain()), device)


def test_a_picture_and_its_mask_stay_aligned(device):
    x = np.arange(6 * 8 * 8, dtype="i2").reshape(6, 8, 8)
    labels = dict.fromkeys("xm", ("batch", "height", "width"))
    stream = IndexableDataset({"x": x, "m": x + 1}, axis_labels=labels).stream(6)
    stream = stream.pipe(RandomFixedSizeCrop, 3, seed=0).pipe(RandomFlip, seed=0)
    ((picture, mask),) = TorchStream(stream, device=device)
    assert picture.shape == (6, 3, 3)
    assert torch.equal(picture + 1, mask)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_ragged_sparse_and_text_sources_arrive_as_without_a_device(device):
    sources = {
        "ragged": [np.arange(n + 1) for n in range(3)],
        "sparse": scipy.sparse.csr_array(np.eye(3)),
        "text": ["a", "b", "c"],
    }
    stream = IndexableDataset(sources).stream(3).pipe(Cast, "f4", which_sources="ragged")
    (item,) = TorchStream(stream, as_dict=True, device=device)
    assert [row.tolist() for row in item["ragged"]] == [[0], [0, 1], [0, 1, 2]]
    assert {(row.device.type, row.dtype) for row in item["ragged"]} == {(device, torch.float32)}
    assert torch.equal(item["sparse"].to_dense(), torch.eye(3, device=device).double())
    assert list(item["text"]) == ["a", "b", "c"]


@pytest.mark.parametrize("draws", [dict, lambda: {"rng": np.random.RandomState(5)}])
@pytest.mark.parametrize("taken", [0, 2, 6])
def test_a_state_counts_what_was_delivered_and_fits_with_or_without_a_device(taken, draws, device):
    plain, ours = (TorchStream(augmented(batches(), **draws()), device=d) for d in (None, device))
    passes = iter(plain), iter(ours)
    for _ in range(taken):
        list(map(next, passes))
    state = json.loads(json.dumps(ours.state_dict()))
    assert state == json.loads(json.dumps(plain.state_dict()))
    restored = TorchStream(augmented(batches(), **draws()), device=device)
    restored.load_state_dict(state)
    assert_same([*restored, *restored], [*passes[0], *plain], device)


def test_leaving_a_pass_early_changes_no_later_epoch(device):
    plain, ours = (TorchStream(augmented(batches(), rng=None), device=d) for d in (None, device))
    next(iter(plain)), next(iter(ours))
    assert_same(ours, plain, device)


def test_it_can_be_pickled_between_passes(device):
    plain, ours = (TorchStream(augmented(batches()), device=d) for d in (None, device))
    list(plain), list(ours)
    assert_same(pickle.loads(pickle.dumps(ours)), plain, device)


@pytest.mark.parametrize("suffix", ["h5", "zarr", "records"])
def test_batches_that_are_kept_are_never_overwritten(suffix, device, tmp_path):
    source = pictures(shape=(40, 3, 300, 300))
    saved = preprocess_dataset(source.stream(8), tmp_path / f"large.{suffix}")
    views = []

    def keep_views(item):
        views.append((item[0][::2, 0], item[1][::2]))
        return item

    for stream in saved.stream(4, shuffle=True), saved.stream(4).pipe(Mapping, keep_views):
        ours = TorchStream(stream, device=device)
        for x, y in [*ours, *ours]:
            np.testing.assert_array_equal(x.cpu(), source.x[y.cpu()])
    assert len(views) == 20
    for x, y in views:
        np.testing.assert_array_equal(x, source.x[y, 0])


@pytest.mark.parametrize("buffer", [np.zeros(4, "i8"), torch.zeros(4, dtype=torch.int64)])
def test_a_function_may_refill_its_result_and_runs_in_order_on_one_thread(buffer, device):
    calls = []

    def refill(item):
        calls.append((threading.get_ident(), int(item[0][0])))
        buffer[:] = int(item[0][0])
        return (buffer,)

    stream = IndexableDataset(np.arange(40)).stream(4).pipe(Mapping, refill)
    kept = list(TorchStream(stream, device=device))
    assert [int(x[0]) for (x,) in kept] == [first for _, first in calls] == [*range(0, 40, 4)]
    assert len({thread for thread, _ in calls}) == 1


def fail_on_nine(item):
    if 9 in item[1]:
        raise KeyError("nine")
    return item


def test_an_error_arrives_in_its_turn_and_names_its_stage(device):
    stream = augmented(pictures().stream(4).pipe(Mapping, fail_on_nine))
    items = iter(TorchStream(stream, device=device))
    next(items), next(items)
    with pytest.raises(KeyError, match=r"Mapping\(fail_on_nine\), at item 2"):
        next(items)
    with pytest.raises(ValueError, match=r"(?s)cannot cut.*RandomFixedSizeCrop, at item 0"):
        list(TorchStream(batches().pipe(RandomFixedSizeCrop, 10, **X), device=device))


def test_it_follows_stages_that_skip_errors_and_read_ahead(device):
    def chain():
        stream = batches().pipe(Mapping, fail_on_nine).pipe(SkipErrors, KeyError)
        return augmented(stream.pipe(Prefetch))

    assert_same(TorchStream(chain(), device=device), TorchStream(chain()), device)


def test_dropping_it_ends_its_threads(device):
    before = set(threading.enumerate())
    ours = TorchStream(augmented(batches()), device=device)
    next(iter(ours))
    # Other libraries' native threads join the list whenever they first call Python.
    started = {t for t in threading.enumerate() if t.name.startswith("fuel_stream")} - before
    del ours
    gc.collect()
    for thread in started:
        thread.join(5)
    assert started
    assert not any(thread.is_alive() for thread in started)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loaders_worker_refuses_it():
    ours = TorchStream(batches(), device="cpu")
    with pytest.raises(RuntimeError, match="iterate over it directly"):
        list(torch.utils.data.DataLoader(ours, batch_size=None, num_workers=1))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_gpu_is_refused_at_once():
    with pytest.raises(ValueError, match="finds no CUDA device"):
        TorchStream(batches(), device="cuda")


@needs_cuda
def test_a_batch_is_not_reused_while_the_gpu_is_still_to_read_it():
    source = pictures(shape=(256, 3, 128, 128))
    work, sums = torch.randn(4096, 4096, device="cuda"), []
    for x, _ in TorchStream(source.stream(8), device="cuda"):
        # The loop drops each batch long before the GPU has come to its sum.
        for _ in range(4):
            work @ work
        sums.append(x.sum((1, 2, 3)))
    assert torch.cat(sums).tolist() == source.x.sum((1, 2, 3)).tolist()


def test_a_function_s_tensor_is_read_on_the_stream_that_computes_it(monkeypatch):
    entered, depths, cast = [], [], Cast.transform_any_source

    @contextlib.contextmanager
    def working(self):
        entered.append(self)
        yield
        entered.pop()

    def noting(self, batch, source):
        depths.append(len(entered))
        return cast(self, batch, source)

    monkeypatch.setattr("fuel_stream.pytorch.uploading.Uploader.working", working)
    monkeypatch.setattr(Cast, "transform_any_source", noting)
    tensors = batches().pipe(Mapping, lambda item: (torch.from_numpy(item[0]), item[1]))
    list(TorchStream(tensors.pipe(Cast, "f4", **X), device="cpu"))
    assert set(depths) == {0}


@needs_cuda
@pytest.mark.parametrize("is_cast", [False, True])
def test_a_tensor_that_the_gpu_is_still_computing_arrives_complete(is_cast):
    work = torch.randn(4096, 4096, device="cuda")

    def slowly(item):
        for _ in range(4):
            work @ work
        return (torch.full((4,), int(item[0][0]), device="cuda"),)

    stream = IndexableDataset(np.arange(40)).stream(4).pipe(Mapping, slowly)
    ours = TorchStream(stream.pipe(Cast, "f4") if is_cast else stream, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        assert [x.tolist() for (x,) in ours] == [[first] * 4 for first in range(0, 40, 4)]


@needs_cuda
def test_a_save_waits_for_a_gpu_tensor_that_the_function_refills(tmp_path):
    work, result = torch.randn(4096, 4096, device="cuda"), torch.zeros(4, device="cuda")

    def slowly(item):
        time.sleep(0.001)
        for _ in range(4):
            work @ work
        return (result.fill_(int(item[0][0])),)

    stream = IndexableDataset(np.arange(160)).stream(4).pipe(Mapping, slowly)
    saved = preprocess_dataset(stream, tmp_path / "a.h5", fingerprint="1")
    assert saved[:][0].tolist() == (np.arange(160) // 4 * 4).tolist()


@needs_cuda
@pytest.mark.parametrize("suffix", ["h5", "zarr", "records"])
def test_cuda_tensors_are_saved_and_delivered(suffix, tmp_path):
    def embed(item):
        return torch.from_numpy(item[0]).cuda().flatten(1).float() / 2, item[1]

    stream = pictures().stream(4).pipe(Mapping, embed)
    expected = pictures().x.reshape(22, -1) / 2
    saved = preprocess_dataset(stream, tmp_path / f"embeddings.{suffix}")
    for source in saved.stream(), stream:
        found = torch.cat([x for x, _ in TorchStream(source, device="cuda")])
        np.testing.assert_array_equal(found.cpu(), expected)


def test_another_kind_of_device_gets_its_copy_on_the_loops_thread(monkeypatch):
    threads, to = set(), torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor, "to", lambda *a, **k: threads.add(threading.current_thread()) or to(*a, **k)
    )
    assert {x.device.type for x, _ in TorchStream(batches(), device="meta")} == {"meta"}
    assert threads == {threading.current_thread()}


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
def test_sparse_and_expanded_batches_arrive(device):
    rows = IndexableDataset(scipy.sparse.identity(4, format="csr")).stream(4)
    stream = Mapping(rows, lambda _: (torch.ones(1).expand(4, 1 << 14),), "wide")
    ((sparse, wide),) = TorchStream(stream, device=device)
    assert (sparse.device.type, sparse.values().sum(), wide.sum()) == (device, 4, 1 << 16)


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_a_cast_that_overflows_raises_on_the_device_too(dtype):
    stream = IndexableDataset(np.array([1, 70_000], dtype)).stream(2).pipe(Cast, "f2")
    with pytest.raises(ValueError, match="which float16 cannot hold"):
        list(TorchStream(stream, device="cpu"))
