"""A script written for Fuel runs with nothing changed but the package's name."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fuel_stream

SCRIPT = """
import sys

import h5py
import numpy
from six.moves import cPickle

from fuel import config
from fuel.converters.base import fill_hdf5_file
from fuel.datasets import MNIST
from fuel.datasets.text import TextFile
from fuel.schemes import ConstantScheme, ShuffledScheme
from fuel.streams import DataStream, ServerDataStream
from fuel.transformers import (AgnosticSourcewiseTransformer, Batch, Cache, Filter, Flatten,
                               ForceFloatX, Mapping, Merge, Padding, Rename, SortMapping, Unpack)
from fuel.transformers.image import RandomFixedSizeCrop
from fuel.transformers.sequences import NGrams


class Center(AgnosticSourcewiseTransformer):
    def __init__(self, data_stream, **kwargs):
        kwargs.setdefault('axis_labels', data_stream.axis_labels)
        super(Center, self).__init__(data_stream, data_stream.produces_examples, **kwargs)

    def transform_any_source(self, source, _):
        return source.astype('float64') - 0.5


def length(example):
    return len(example[0])


def is_short(example):
    return length(example) < 6


results = {}
images, digits = numpy.load('images.npy'), numpy.arange(12, dtype='uint8').reshape(12, 1)
with h5py.File('mnist.hdf5', mode='w') as f:
    fill_hdf5_file(f, (('train', 'features', images[:10]), ('train', 'targets', digits[:10]),
                       ('test', 'features', images[10:]), ('test', 'targets', digits[10:])))
    for source, labels in (('features', ('batch', 'channel', 'height', 'width')),
                           ('targets', ('batch', 'index'))):
        for dim, label in zip(f[source].dims, labels):
            dim.label = label

config.data_path = ['.']
mnist = MNIST(('train',))
stream = DataStream.default_stream(mnist, iteration_scheme=ShuffledScheme(mnist.num_examples, 5))
stream = RandomFixedSizeCrop(stream, (4, 3), which_sources=('features',))
stream = ForceFloatX(Center(stream, which_sources=('features',)))
stream = Cache(Flatten(stream), ConstantScheme(4))
stream = Rename(stream, {'targets': 'y'})
results['labels'] = stream.axis_labels

epoch = stream.get_epoch_iterator(as_dict=True)
first = next(epoch)
epoch = cPickle.loads(cPickle.dumps(epoch))
results['digits'] = [first] + list(epoch) + list(epoch.data_stream.get_epoch_iterator(as_dict=True))

vocabulary = {'<S>': 0, '</S>': 1, '<UNK>': 2, 'the': 3, 'cat': 4, 'sat': 5}
text = TextFile(['corpus.txt'], vocabulary, preprocess=str.lower)
stream = Merge((text.get_example_stream(), text.get_example_stream()), ('source', 'target'))
stream = Batch(Filter(stream, is_short), iteration_scheme=ConstantScheme(100))
stream = Unpack(Mapping(stream, SortMapping(length)))
stream = Padding(Batch(stream, iteration_scheme=ConstantScheme(2)), mask_sources=('source',))
results['sources'] = stream.sources
results['sentences'] = list(stream.get_epoch_iterator())
results['ngrams'] = list(NGrams(4, DataStream(text)).get_epoch_iterator())

cPickle.dump(results, sys.stdout.buffer)
"""
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 1, 6, 7), np.uint8)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    np.save(folder / "images.npy", IMAGES)
    (folder / "corpus.txt").write_text("The cat sat\nthe dog\nthe cat sat down\nCat\n")
    (folder / "experiment.py").write_text(re.sub(r"\bfuel\b", "fuel_stream", SCRIPT))
    environment = {name: value for name, value in os.environ.items() if "FUEL_" not in name}
    environment["FUEL_CONFIG"] = os.devnull
    environment["PYTHONPATH"] = str(Path(fuel_stream.__file__).parents[1])
    command = [sys.executable, "-W", "error", "experiment.py"]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    assert (run.returncode, run.stderr.decode()) == (0, "")
    return pickle.loads(run.stdout)


def test_image_pipeline_draws_as_fuel_does_across_a_pickle(results):
    order_rng, crop_rng = np.random.RandomState(1), np.random.RandomState(1)
    rows, crops = [], []
    for _ in range(2):
        order = list(range(10))
        order_rng.shuffle(order)
        rows += order
        for batch in (order[:5], order[5:]):
            lefts, tops = crop_rng.randint(0, 5, size=5), crop_rng.randint(0, 3, size=5)
            for row, top, left in zip(batch, tops, lefts, strict=True):
                crops.append(IMAGES[row, 0, top : top + 4, left : left + 3].ravel())
    pixels = (np.array(crops) * (1 / 255)).astype("float32")

    batches = results["digits"]
    assert [len(batch["y"]) for batch in batches] == [4, 4, 2] * 2
    assert np.concatenate([batch["y"] for batch in batches]).ravel().tolist() == rows
    features = np.concatenate([batch["features"] for batch in batches])
    assert_array_equal(features, (pixels.astype("float64") - 0.5).astype("float32"), strict=True)
    assert results["labels"] == {"features": ("batch", "feature"), "y": ("batch", "feature")}


def test_text_pipeline_sorts_batches_and_pads(results):
    assert results["sources"] == ("source", "source_mask", "target")
    (short, mask, _), (long, _, target) = results["sentences"]
    assert short.tolist() == [[0, 4, 1, 0], [0, 3, 2, 1]]
    assert mask.tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert long.tolist() == target.tolist() == [[0, 3, 4, 5, 1]]
    assert results["ngrams"] == [([0, 3, 4, 5], 1), ([0, 3, 4, 5], 2), ([3, 4, 5, 2], 1)]
