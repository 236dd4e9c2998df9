"""Torch tensors and Pillow images as the values of a save."""

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.transformers import Cast, Padding
from tests.stores import array_formats, assert_same, batches, declared, examples, ragged, saved

torch = pytest.importorskip("torch")

ROWS = np.arange(6, dtype="f4").reshape(3, 2)
TENSORS = {
    "float32": (lambda: torch.tensor(ROWS), ROWS),
    "gradient": (lambda: torch.tensor(ROWS, requires_grad=True) * 1, ROWS),
    "transposed": (lambda: torch.tensor(ROWS.T.copy()).T, ROWS),
    "scalars": (lambda: torch.arange(3), np.arange(3)),
    "conjugate": (lambda: torch.tensor(ROWS * 1j).conj(), (ROWS * 1j).conj()),
    "bfloat16": (lambda: torch.tensor(ROWS).bfloat16(), ROWS.astype(ml_dtypes.bfloat16)),
}


@array_formats
@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_is_saved_as_its_array(path, name):
    tensor, array = TENSORS[name][0](), TENSORS[name][1]
    for stream in (examples(list(tensor)), batches([tensor]), batches([list(tensor)])):
        assert_same(saved(stream, path, if_exists="overwrite", fingerprint="1")[:], (array,))


@array_formats
def test_lists_of_tensors_and_images_are_arrays_also_when_appended(path):
    pixels = np.arange(18, dtype="u1").reshape(2, 3, 3)
    lists = {"t": [torch.ones(1), torch.ones(2)], "i": [Image.fromarray(pixels)] * 2}
    for n in range(2):
        store = preprocess_dataset(
            IndexableDataset(lists), path, if_exists="append", attrs={"n": n}
        )
    assert list(store.spec.values()) == [SourceSpec("f4", (None,)), SourceSpec("u1", (2, 3, 3))]
    assert_same(store[2:], (ragged([np.ones(1, "f4"), np.ones(2, "f4")]), np.stack([pixels] * 2)))


@array_formats
def test_tensors_and_images_inside_a_value_are_arrays(path):
    value = {"boxes": torch.tensor(ROWS), "mask": Image.new("1", (2, 1), 1)}
    (found,) = saved(examples([value]), path)[0]
    assert_same(list(found.values()), [ROWS, np.ones((1, 2), bool)])


@array_formats
@pytest.mark.parametrize("wrap", [lambda image: image, lambda image: {"image": image}])
def test_a_palette_image_is_refused(path, wrap):
    with pytest.raises(SpecError, match=r"source 'x', item 0.*palette.*convert\('RGB'\)"):
        preprocess_dataset(examples([wrap(Image.new("P", (2, 2)))]), path)


@pytest.mark.parametrize("suffix", [".records"])
def test_records_give_back_tensors_at_their_own_size_and_images(path):
    tensor, image = torch.rand(200, 100), Image.new("P", (2, 2), 3)
    data = {"x": tensor, "inside": [{"row": row[:5]} for row in tensor], "i": [image] * 200}
    store = preprocess_dataset(IndexableDataset(data), path, fingerprint="1")
    row, inside, picture = store[7]
    assert torch.equal(row, tensor[7])
    assert torch.equal(inside["row"], tensor[7, :5])
    assert (picture.mode, picture.tobytes()) == ("P", image.tobytes())
    assert path.stat().st_size < 6 * tensor.nbytes


@pytest.mark.parametrize("suffix", [".h5", ".records"])
def test_a_tensor_is_held_to_the_declared_spec(path):
    spec = SourceSpec("f4", (2,))
    assert len(preprocess_dataset(declared([torch.ones(2)], spec), path)) == 1
    with pytest.raises(SpecError, match="expected float32, got int64"):
        preprocess_dataset(declared([torch.arange(2)], spec), path, if_exists="overwrite")


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda size: torch.ones(size, requires_grad=True) * 1, "float32"),
        (lambda size: torch.ones(size, dtype=torch.bfloat16), "bfloat16"),
        (lambda size: Image.new("L", (1, size), 1), "uint8"),
    ],
)
def test_stages_take_tensors_and_images_as_their_arrays(make, dtype):
    ((batch,),) = IterableDataset([make(2), make(2)]).stream(2)
    assert (batch.dtype.name, batch.ravel().tolist()) == (dtype, [1] * 4)
    for kind in (IterableDataset, IndexableDataset):
        ((padded, _),) = Padding(kind([make(2), make(1)]).stream(2))
        assert (padded.dtype.name, padded.ravel().tolist()) == (dtype, [1, 1, 1, 0])
    ((cast,),) = Cast(IterableDataset([make(2)]).stream(), "int8")
    assert (cast.dtype, cast.ravel().tolist()) == (np.int8, [1, 1])
