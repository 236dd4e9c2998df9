import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Cast, Merge, Padding, Rename, Unpack

torch = pytest.importorskip("torch")
TorchStream = pytest.importorskip("fuel_stream.pytorch").TorchStream

COUNTS = [2, 2, 1, 3, 0, 0, 1]
BOXES = IndexableDataset({"boxes": [np.ones((n, 4), "f4") for n in COUNTS]})
MODES = {
    "plain": TorchStream,
    "device": lambda stream: TorchStream(stream, device="cpu"),
    "worker": lambda stream: torch.utils.data.DataLoader(TorchStream(stream), None, num_workers=1),
}


@pytest.mark.parametrize("mode", MODES)
def test_a_ragged_source_is_a_list_in_every_batch(mode, tmp_path):
    mapped = IndexableDataset({"n": COUNTS}).map(
        lambda row: {"boxes": [[1.0] * 4] * row["n"]},
        drop="n",
        spec={"boxes": SourceSpec("f8", (None, 4))},
    )
    for stream in (
        BOXES.stream(2),
        BOXES.stream().batch(2).pipe(Cast, "float64"),
        BOXES.save(tmp_path / "rows.zarr").stream(2),
        BOXES.stream().batch(2).save(tmp_path / "batches.zarr").stream(),
        mapped.batch(2),
    ):
        batches = [boxes for (boxes,) in MODES[mode](stream)]
        assert {type(boxes) for boxes in batches} == {list}
        assert [row.shape for boxes in batches for row in boxes] == [(n, 4) for n in COUNTS]


@pytest.mark.parametrize("mode", MODES)
def test_padded_sources_stay_tensors(mode, tmp_path):
    def padded():
        return BOXES.stream(2).pipe(Padding)

    def kinds(stream):
        return {tuple(map(torch.is_tensor, item)) for item in MODES[mode](stream)}

    renamed = padded().pipe(Rename, {"boxes": "b"}).keep("b").pipe(Cast, "float64")
    assert kinds(renamed.map(lambda row: {"n": 1})) == {(True, True)}
    assert kinds(padded().save(tmp_path / "padded.zarr").stream()) == {(True, True)}
    assert kinds(Merge([BOXES.stream(2), padded()], ("a", "b", "c"))) == {(False, True, True)}
    assert kinds(padded().pipe(Unpack).batch(2)) == {(False, False)}
