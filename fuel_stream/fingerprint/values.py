"""Choose how each value is described, and describe scalars, containers and NumPy arrays."""

import functools
import inspect
import marshal
import os
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.remote_file import RemoteFile
from fuel_stream.fingerprint import arrays, functions, generators, objects
from fuel_stream.fingerprint.bytecode import bytecode_digest
from fuel_stream.fingerprint.hooks import InputFile, InputFiles
from fuel_stream.fingerprint.moves import Move
from fuel_stream.fingerprint.nodes import Node, Steps, combine, digest, shorten
from fuel_stream.fingerprint.origins import class_name, is_users, qualified
from fuel_stream.fingerprint.scopes import LibraryName, dotted_name
from fuel_stream.fingerprint.usage import ADDERS
from fuel_stream.fingerprint.variables import TALLY_TYPES
from fuel_stream.fingerprint.walk import Walk

_SMALL = 64  # The most elements that a checkpoint looks at in one container or array.
_SAMPLED = 16
_BATCH = 10_000
_BUCKETS = 1024  # The most containers in a container that are each watched.
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_SCALARS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
_MAPPINGS = {dict, OrderedDict, defaultdict, Counter, MappingProxyType}
_DICT_VIEWS = {type({}.keys()), type({}.values()), type({}.items())}
# What `marshal` can write, and so describes many times as fast as a walk.
_PLAIN, _PLAIN_LEVELS = (_SCALARS - {range}) | {list, tuple, dict}, 8
_PLAIN_BATCH = 256
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()"}
# Each layer of a model has a dozen.
_EMPTY = {cls: Node(f"{cls.__name__}([], [])") for cls in (dict, OrderedDict)}


def describe_value(walk: Walk, value: Any) -> Node | Steps:
    """Give a value's node, or the steps that lead to it."""
    cls = type(value)  # Unlike isinstance, this runs none of the object's code.
    if cls in _EMPTY and not value:
        return _EMPTY[cls]
    if cls in (str, np.str_) or issubclass(cls, PurePath):
        return _text(walk, value)
    if cls in (bytes, bytearray, memoryview) and len(value) > _SMALL:
        return Node(digest([bytes(value)]) if walk.reads_content else f"{len(value)} bytes")
    if cls in _SCALARS:
        return Node(shorten(hex(value) if cls is int and value.bit_length() > 256 else repr(value)))
    if cls in (np.ndarray, np.memmap):
        return _array(walk, value)
    if cls in _BRACKETS or cls in _MAPPINGS or cls in (set, frozenset):
        return _container(walk, value)
    if issubclass(cls, np.generic):
        if value.dtype.kind in "biuf" and value.itemsize <= 8:
            return Node(f"{value.dtype}({value.item()!r})")
        return _made_of("scalar", np.asarray(value))
    if issubclass(cls, np.dtype):
        return _made_of(str(value), dict(value.metadata)) if value.metadata else Node(str(value))
    if cls in _DICT_VIEWS:
        return _made_of(cls.__name__, list(value))
    if cls is slice:
        return _made_of("slice", value.start, value.stop, value.step)
    if cls is InputFile:
        return _files(walk, [value])
    if cls is InputFiles:
        if walk.finds_files and value.paths:
            return Node("<files>", files=(value.paths,))
        return Node(f"{len(value.paths)} files")
    if value is os.environ:  # The variables that are read count one by one.
        return Node("os.environ")
    if generators.is_generator(value):
        return _generator(walk, value)
    return _code(walk, value) or objects.describe_instance(walk, value)


def _code(walk: Walk, value: Any) -> Node | Steps | None:
    """Describe any kind of function, class or module; None for other values."""
    cls = type(value)
    if cls is FunctionType:
        return functions.describe_function(walk, value)
    if issubclass(cls, type):
        return functions.describe_class(walk, value)
    if issubclass(cls, ModuleType | LibraryName):
        return functions.describe_module(walk, value)
    if issubclass(cls, functools.partial):
        return objects.describe_partial(walk, value)
    if cls is CodeType:
        return Node(bytecode_digest(value))
    if cls in (staticmethod, classmethod):
        return _made_of(cls.__name__, value.__func__)
    if cls in (functools.cached_property, functools._lru_cache_wrapper):
        cached = inspect.unwrap(getattr(value, "func", value))
        walk.mentions.caches += [cached] if type(cached) is FunctionType else []
        walk.mentions.has_filled_cache |= cls is functools.cached_property or bool(
            value.cache_info().currsize
        )
    if accessors := functions.accessors(value):
        return _made_of(cls.__name__, *accessors)
    if cls is functools._lru_cache_wrapper:
        # With no arguments, it gives one value for good, which its callers may change.
        code = getattr(value.__wrapped__, "__code__", None)
        is_constant = code and not (
            code.co_argcount or code.co_kwonlyargcount or code.co_flags & _STARRED
        )
        if walk.is_survey and is_constant and value.cache_info().currsize:
            walk.reach_cached(value(), f"{value.__qualname__}()")
        return _cached(walk, value.__wrapped__)
    if value is hash:
        walk.mentions.hands_on_hash = True
    if cls is np.vectorize:  # It caches a ufunc when called.
        return _made_of("vectorize", value.pyfunc, value.otypes, value.excluded, value.signature)
    if cls is np.ufunc:
        if value.__name__.endswith("(vectorized)"):
            raise arrays.Indescribable("a ufunc made by numpy.frompyfunc")
        return walk.library("numpy", f"ufunc {value.__name__}")
    if cls in (MethodType, BuiltinMethodType, MethodWrapperType):
        return _method(walk, value)
    return None


def _cached(walk: Walk, function: object) -> Steps:
    with walk.setting_up(True):
        return (yield from _made_of("cached", function))


def _made_of(name: str, *parts: object) -> Steps:
    nodes = []
    for part in parts:
        nodes.append((yield part))
    return combine(name, nodes)


def _method(walk: Walk, method: Any) -> Node | Steps:
    owner, name = method.__self__, getattr(method, "__name__", "")
    if owner is None or inspect.ismodule(owner):
        walk.mentions.names.add(name)
        if generators.draws_globally(dotted := dotted_name(method)):
            walk.note_draw(dotted)
        return walk.library(method.__module__, qualified(method.__module__, method.__qualname__))
    if generators.is_generator(owner) and (shared := generators.global_name(owner)):
        return functions.describe_module(walk, LibraryName(f"{shared}.{name}"))
    if type(owner) in TALLY_TYPES and (name in ADDERS or not walk.deep):
        return Node(f"{type(owner).__name__}.{name}")
    if type(method) is MethodType and not generators.is_generator(owner):
        return _made_of("method", method.__func__, owner)
    return _made_of(f"method {name}", owner)


def _text(walk: Walk, value: str | PurePath) -> Node:
    text, is_path = str(value), isinstance(value, PurePath)
    if not walk.deep and (is_path or (len(text) > 1 and os.sep in text)):
        return Node("<path>")
    text = walk.move.back(text) if walk.move else text
    return Node(shorten(f"Path({text!r})" if is_path else repr(text)))


def _files(walk: Walk, files: Iterable[InputFile]) -> Node:
    if not walk.finds_files:
        return Node("<path>")
    given = (os.fsdecode(file.path) for file in files)
    paths = tuple([path if type(path) is RemoteFile else os.path.abspath(path) for path in given])
    return Node("<files>", files=(paths,))


def _generator(walk: Walk, generator: Any) -> Steps:
    if name := generators.global_name(generator):
        walk.note_draw(name)
        return Node(name)
    walk.generators.setdefault(id(generator), (walk.place, generator))
    if not walk.reads_content:
        return Node(class_name(type(generator)))
    extras = vars(generator) if is_users(type(generator)) else None
    return (yield from _made_of("", type(generator), generators.state(generator), extras))


def _array(walk: Walk, array: np.ndarray) -> Node | Steps:
    dtype = array.dtype
    name = f"array({_dtype_name(dtype)}, {array.shape})"
    if not walk.deep and (array.size > _SMALL or dtype.hasobject or dtype.kind in "UT"):
        return Node(shorten(name if dtype.kind != "U" else f"array(str, {array.shape})"))
    if walk.deep and array.base is not None and (region := arrays.mapped_region(array)):
        return _made_of(name, *region)
    if dtype.hasobject and dtype.names:
        return _made_of(name, *(array[field] for field in dtype.names))
    if dtype.hasobject or dtype.kind in "UT":  # Its strings may name files.
        return _made_of(name, array.ravel().tolist())
    if walk.deep and not walk.reads_content:
        return Node(name)
    return Node(digest([name, arrays.content_digest(array)]))


@functools.lru_cache(maxsize=256)
def _dtype_name(dtype: "np.dtype[Any]") -> str:
    return str(dtype)


def _container(walk: Walk, value: Any) -> Steps:
    cls = type(value)
    if not walk.deep and not _is_small(value):
        return Node(f"{cls.__name__} of {len(value)}")
    if cls in _BRACKETS and walk.deep and value and {*map(type, value)} == {InputFile}:
        return _files(walk, value)
    if walk.reads_content:
        walk.hold(_read_members(walk, value))
    if cls in _BRACKETS:
        return (yield from _items(walk, value, _BRACKETS[cls]))
    if cls in _MAPPINGS:
        # The order counts, since code may iterate over it.
        parts = [
            (yield from _items(walk, list(value))),
            (yield from _items(walk, [*value.values()])),
        ]
        if cls is defaultdict:
            parts.append((yield value.default_factory))
        return combine(cls.__name__, parts)
    if set(map(type, value)) <= _SCALARS:
        return (yield from _items(walk, sorted(value, key=repr), "{}"))
    nodes = []
    with walk.within(data=True):
        # The classes are described once here, instead of anew for each member.
        yield from _made_of("", *sorted(set(map(type, value)), key=class_name))
        for member in _sample(list(value)) if walk.is_survey else value:
            with walk.forgetting():
                nodes.append((yield member))
    return combine("", sorted(nodes, key=lambda node: (node.text, node.files)), "{}")


def _read_members(walk: Walk, value: Any) -> Iterable[object]:
    """Give a container's members; of a dict of settings, only those that the code names."""
    if type(value) not in _MAPPINGS:
        return value if any(issubclass(t, (str, PurePath)) for t in {*map(type, value)}) else ()
    reads_all = len(value) > _BATCH or walk.may_read("values") or walk.may_read("items")
    named = [] if reads_all else [item for key, item in value.items() if walk.may_read(key)]
    return named or list(value.values())


def _is_small(value: Any) -> bool:
    if len(value) > _SMALL:
        return False
    items = value.values() if type(value) in _MAPPINGS else value
    return type(value) in (tuple, frozenset) or all(
        type(item) in _SCALARS or issubclass(type(item), np.generic) for item in items
    )


def _items(walk: Walk, items: Any, brackets: str = "[]") -> Steps:
    kinds = set(map(type, items))
    if walk.move and str in kinds and kinds <= _SCALARS:
        items = type(items)(walk.move.back(i) if type(i) is str else i for i in items)
    if walk.is_survey:
        if kinds <= _SCALARS:
            return Node("data")
        are_buckets = walk.owner == "user" and len(items) <= _BUCKETS and kinds <= {set, list, dict}
        if not are_buckets and (not walk.finds_files or kinds.isdisjoint((InputFile, np.memmap))):
            items = _sample(items)
    elif len(items) > _SMALL and kinds <= _SCALARS & _PLAIN:
        return _plain_data(items, brackets)
    elif len(items) > _BUCKETS and walk.reads_content and (leaves := _plain_leaves(items)):
        walk.hold(leaves)
        return _plain_data(_moved_back(items, walk.move) if walk.move else items, brackets)
    elif kinds <= _SCALARS and walk.reads_content:  # Such rows come by the million.
        return Node(shorten(f"{brackets[0]}{repr(list(items))[1:-1]}{brackets[1]}"))
    nodes = []
    with walk.within(data=True):
        for item in items:
            walk.in_data = not callable(item)
            nodes.append((yield item))
    return combine("", nodes, brackets)


def _sample(items: Any) -> Any:
    """Keep a survey of data short: all code, one item of each class, and a few others."""
    if len(items) <= _SMALL:
        return items
    by_class = dict(zip(map(type, items), items, strict=True))
    # Datasets and arrays in files differ in their files, so none stands for another.
    whole = {
        cls for cls, item in by_class.items() if callable(item) or is_own_code(cls) or _is_lazy(cls)
    }
    others = [item for item in items if type(item) in whole] if whole else []
    return [*by_class.values(), *others, *items[:: len(items) // _SAMPLED]]


def _is_lazy(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in objects.READ_ON_DEMAND


def _plain_leaves(items: Any) -> list[Any] | None:
    """List the values in rows of lists, tuples and dicts, if all of them are built-in scalars."""
    leaves: list[Any] = []
    for _ in range(_PLAIN_LEVELS):
        if not (kinds := set(map(type, items))) <= _PLAIN:
            return None
        if kinds <= _SCALARS:
            return [*leaves, *items]
        if not kinds.isdisjoint(_SCALARS):
            leaves += [item for item in items if type(item) in _SCALARS]
            items = [item for item in items if type(item) not in _SCALARS]
        # One large part that many rows share is better described once.
        distinct = dict(zip(map(id, items), items, strict=True)).values()
        if sum(map(len, items)) > 16 * sum(map(len, distinct)):
            return None
        dicts = [item for item in items if type(item) is dict] if dict in kinds else []
        items = [*chain.from_iterable(items), *chain.from_iterable(map(dict.values, dicts))]
    return None


def _moved_back(value: Any, move: Move) -> Any:
    if (cls := type(value)) is dict:
        return dict(_moved_back(list(value.items()), move))
    if cls in _BRACKETS:
        return cls(_moved_back(part, move) for part in value)
    return move.back(value) if cls is str else value


def _plain_data(items: Any, brackets: str) -> Node:
    # Version 2 of the format depends only on the values, and not on which of them are shared.
    starts = range(0, len(items), _PLAIN_BATCH)
    batches = (marshal.dumps(items[start : start + _PLAIN_BATCH], 2) for start in starts)
    return Node(brackets[0] + digest(batches) + brackets[1])
