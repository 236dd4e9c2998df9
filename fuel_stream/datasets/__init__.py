"""Where data comes from."""

from fuel_stream.datasets.anndata import AnnDataDataset
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.binarized_mnist import BinarizedMNIST
from fuel_stream.datasets.cifar10 import CIFAR10
from fuel_stream.datasets.cifar100 import CIFAR100
from fuel_stream.datasets.concatenated import ConcatenatedDataset
from fuel_stream.datasets.files import FileDataset
from fuel_stream.datasets.hdf5 import H5PYDataset
from fuel_stream.datasets.image_folder import ImageFolder
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.datasets.iris import Iris
from fuel_stream.datasets.iterable import IterableDataset
from fuel_stream.datasets.json_lines import JSONLinesDataset
from fuel_stream.datasets.mixed import MixedDataset
from fuel_stream.datasets.mnist import MNIST
from fuel_stream.datasets.packed import PackedDataset
from fuel_stream.datasets.parquet import ParquetDataset
from fuel_stream.datasets.preprocessed import PreprocessedDataset
from fuel_stream.datasets.pytables import PytablesDataset
from fuel_stream.datasets.svhn import SVHN
from fuel_stream.datasets.tar import TarDataset
from fuel_stream.datasets.text import TextFile
from fuel_stream.datasets.views import MergedDataset
from fuel_stream.datasets.wrapped import WrappedDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "SVHN",
    "AnnDataDataset",
    "BinarizedMNIST",
    "ConcatenatedDataset",
    "Dataset",
    "FileDataset",
    "H5PYDataset",
    "ImageFolder",
    "IndexableDataset",
    "Iris",
    "IterableDataset",
    "JSONLinesDataset",
    "MergedDataset",
    "MixedDataset",
    "PackedDataset",
    "ParquetDataset",
    "PreprocessedDataset",
    "PytablesDataset",
    "TarDataset",
    "TextFile",
    "WrappedDataset",
]
