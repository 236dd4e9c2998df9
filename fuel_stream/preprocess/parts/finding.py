"""Which parts a dataset has."""

from typing import Any

import numpy as np

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.reader import Reader
from fuel_stream.core.rows import row_array
from fuel_stream.core.tensors import is_tensor
from fuel_stream.core.values import is_sparse
from fuel_stream.datasets import IndexableDataset, ParquetDataset, PreprocessedDataset
from fuel_stream.datasets.views import SelectedDataset
from fuel_stream.datasets.with_files import DatasetWithFiles, file_sources
from fuel_stream.preprocess.parts.base import Parts
from fuel_stream.preprocess.parts.derived import SelectedParts, StoreParts
from fuel_stream.preprocess.parts.files import ParquetParts, ReaderParts
from fuel_stream.preprocess.parts.rows import RowParts
from fuel_stream.readers.arrow import ArrowColumn
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.pandas import PandasArray

_IN_MEMORY = (list, tuple, range, np.ndarray, PandasArray, ArrowColumn, FileContents)


def _is_in_memory(values: Any) -> bool:
    return type(values) in _IN_MEMORY or is_sparse(values) or is_tensor(values)


def parts_of(dataset: Any, state: Any = None, *, in_memory: bool = False) -> Parts | None:
    """Give a dataset's parts, if it has any. `state` is what its ``open`` gave.

    `in_memory` says whether a table without files is worth a digest for each row.
    """
    # A subclass's own reading may draw on anything, such as a file's place in the list.
    methods = (type(dataset).get_data, type(dataset).open)
    if not all(map(is_own_code, methods)):
        return None
    if isinstance(state, Reader):
        return ReaderParts(dataset, dataset.files)
    if not dataset.length_if_known:
        return None
    if isinstance(dataset, PreprocessedDataset):
        stored = dataset._selection.parts()
        return None if stored is None else StoreParts(dataset, stored)
    if isinstance(dataset, ParquetDataset):
        facts = dataset._places._files
        paths, sizes = [file.path for file in facts], [sum(file.group_sizes) for file in facts]
        is_whole = sum(sizes) == len(dataset)
        return ParquetParts(dataset, paths, np.cumsum(sizes)) if is_whole else None
    if isinstance(dataset, SelectedDataset):
        whole = parts_of(dataset.dataset, in_memory=in_memory)
        if whole is None or whole.ends is None:
            return None
        is_by_row = len(whole) == len(dataset.dataset) and (np.diff(whole.ends) == 1).all()
        if not is_by_row and (np.diff(row_array(dataset.rows)) < 0).any():
            return None
        return SelectedParts(dataset, whole, whole.ends)
    if isinstance(dataset, DatasetWithFiles) and not dataset.carried_state().code:
        return RowParts(dataset, file_sources(dataset))
    if not isinstance(dataset, IndexableDataset):
        return None
    held = dataset._indexables
    if files := {name: each for name, each in held.items() if isinstance(each, FileContents)}:
        return RowParts(dataset, files)
    is_table = all(_is_in_memory(held[name]) for name in dataset.sources)
    return RowParts(dataset, {}) if in_memory and is_table else None
