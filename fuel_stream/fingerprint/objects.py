"""Instances: by class and attributes, or by what they would be pickled as."""

import argparse
import copyreg
import functools
import io
import itertools
import sys
import weakref
from collections.abc import AsyncIterator, Generator, Iterator
from enum import Enum
from types import FunctionType, SimpleNamespace
from typing import Any

from fuel_stream.core.compat import is_instance
from fuel_stream.fingerprint import arrays, libraries
from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.functions import (
    CONSTRUCTORS,
    as_users,
    captured,
    is_tally,
    methods,
)
from fuel_stream.fingerprint.hooks import attributes, described, upstream, users_attributes
from fuel_stream.fingerprint.nodes import Node, Note, Steps, combine, concealed, named, unknown
from fuel_stream.fingerprint.origins import class_name, is_foreign, is_users, origin
from fuel_stream.fingerprint.scopes import Scope, is_users_function
from fuel_stream.fingerprint.usage import usage
from fuel_stream.fingerprint.variables import TALLY_TYPES
from fuel_stream.fingerprint.walk import Walk

_HEAP_TYPE = 1 << 9
# Classes whose instances report or coordinate, and leave results alone.
_INERT = (
    *("logging.", "loguru.", "tqdm.", "rich.progress.", "rich.console.", "filelock."),
    *("_thread.lock", "_thread.RLock", "threading.", "multiprocessing.synchronize."),
    *("concurrent.futures.thread.", "concurrent.futures.process.", "multiprocessing.pool.Pool"),
    *("xarray.backends.locks.", "dask.utils.SerializableLock"),
)
READ_ON_DEMAND = {"h5py", "zarr", "xarray"}
# Models, tokenizers, transforms, caches and clients. What their calls change is no result.
_WITHOUT_MEMORY = {
    *("torch", "transformers", "keras", "tensorflow", "flax", "onnxruntime", "spacy", "nltk"),
    *("tokenizers", "tiktoken", "sentencepiece", "albumentations", "audiomentations", "monai"),
    *("cachetools", "requests", "urllib3", "httpx", "botocore", "fsspec", "PIL", "absl"),
    *READ_ON_DEMAND,
}
# What Dask notes in a graph as it runs it.
_GRAPH_CACHES = {
    "_dims",
    "_cached_dict",
    "_cached_keys",
    "key_dependencies",
    "_to_dict",
    "_all_external_keys",
}
# Modules whose instances are small and immutable, so a checkpoint can count them.
_VALUE_MODULES = {"datetime", "decimal", "fractions", "operator", "re"}


def has_attributes_only(value: object) -> bool:
    """Tell whether an instance is of our class or the user's, with no state hidden in C."""
    cls: Any = type(value)
    return not is_foreign(cls) and not _has_native_state(cls)


def describe_instance(walk: Walk, value: Any) -> Steps:
    cls: Any = type(value)
    if is_instance(value, "tqdm", "tqdm") and value.iterable is not None:
        return (yield value.iterable)
    if _is_inert(cls) or _is_output_stream(value):
        return Node("<no effect>")
    parts = [(yield cls)]
    if "numba" in _packages(cls):
        walk.mentions.compiled.add(getattr(value, "__wrapped__", None))
    if issubclass(cls, Enum):
        return combine("", [*parts, Node(repr(value._name_)), (yield value._value_)])
    ours = not is_foreign(cls)
    if ours or cls is SimpleNamespace:
        fields = yield from describe_attributes(walk, value)
        parts += [named(name, node) for name, node in fields.items()]
        for name, link in upstream(value).items():
            parts.append(named(name, (yield link)))
        if cls is SimpleNamespace or not _has_native_state(cls):
            return combine("", parts)
    if not walk.deep and cls.__module__ not in _VALUE_MODULES and not issubclass(cls, tuple):
        return combine("", parts)
    if walk.is_survey and not ours and issubclass(cls, Iterator):
        return combine("", parts)
    if cls is itertools.count:
        return Node(repr(value))
    if issubclass(cls, Iterator | AsyncIterator) and cls not in (io.BytesIO, io.StringIO):
        kind = "an open file" if issubclass(cls, io.IOBase) else "a one-shot iterator"
        return unknown(f"{kind} ({class_name(cls)})")
    if libraries.is_flags(value):
        for name, flag in libraries.flag_values(value, walk.names).items():
            parts += yield from captured(walk, value, name, flag, f"--{name}")
    elif is_instance(value, "absl.flags", "FlagHolder"):
        parts += yield from captured(walk, value, value.name, value.value, f"--{value.name}")
    elif libraries.is_tokenizer(value) and not ours:
        if walk.reads_content:
            parts.append(concealed((yield libraries.tokenizer_state(value, walk.names))))
    elif not walk.is_survey:
        with walk.within(owner=None if ours or cls is argparse.Namespace else "library"):
            parts.append(concealed((yield _essence(value, without_attributes=ours))))
            if walk.reads_content and walk.owner == "library":
                walk.hold(attributes(value).values())
    elif not hasattr(cls, "shape") or (walk.finds_files and _packages(cls) & READ_ON_DEMAND):
        parts.append((yield from _survey_of_library_object(walk, value, ours)))
    return combine("", parts)


def _survey_of_library_object(walk: Walk, value: Any, ours: bool) -> Steps:
    """Only an object's public attributes count as memory: the others hold its library's caches."""
    if ours or type(value).__module__ == "collections":
        return (yield _essence(value, without_attributes=ours))
    if walk.owner != "nobody" and not is_quiet(type(value)):
        with walk.within(owner="library"):
            for name, attribute in attributes(value).items():
                if not name.startswith("_"):
                    yield from walk.variable(value, name, attribute, f"{walk.place}.{name}")
    with walk.within(owner="nobody"):
        return (yield _essence(value, without_attributes=False))


@functools.lru_cache(maxsize=256)
def _packages(cls: type) -> frozenset[str]:
    return frozenset(str(base.__module__).partition(".")[0] for base in cls.__mro__)


def is_quiet(cls: type) -> bool:
    """Tell a library's class whose instances keep no memory that would change a result."""
    is_known = not _packages(cls).isdisjoint(_WITHOUT_MEMORY) or hasattr(cls, "shape")
    return is_foreign(cls) and (is_known or _is_inert(cls) or issubclass(cls, io.IOBase))


def describe_attributes(walk: Walk, value: Any) -> Generator[Any, Node, dict[str, Node]]:
    cls: Any = type(value)
    fields = described(value, in_checkpoint=not walk.deep)
    changing = () if walk.deep else _changing_attributes(cls)
    nodes, is_own = {}, not is_users(cls) and not is_foreign(cls)
    is_ours = not is_foreign(cls)
    theirs = users_attributes(value) if is_ours else {}
    if is_users(cls):
        with walk.within(owner="user"):
            walk.reach(value, None, walk.place or class_name(cls))
            for name, attribute in attributes(value).items() if walk.is_survey else ():
                if type(getattr(cls, name, None)) is functools.cached_property:
                    walk.reach_cached(attribute, name)
    if hasattr(cls, "get_data"):
        walk.mentions.streams.append(value)
    for name in sorted(fields, key=str):
        if name not in changing and not is_tally(walk, cls, name, fields[name]):
            # In a survey, our own arguments hold data, which no code of the user's changes.
            with walk.within(owner="user" if name in theirs else "nobody" if is_ours else None):
                node = yield from walk.variable(value, name, fields[name])
            if node is not None:
                nodes[name] = node if is_own else as_users(walk, node)
                if not is_own and walk.may_read(name):
                    walk.hold([fields[name]])
    return nodes


def describe_partial(walk: Walk, value: "functools.partial[Any]") -> Steps:
    function = value.func
    parts = [(yield type(value)), (yield function)]
    names: tuple[str, ...] = ()
    if is_users_function(function):
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positions = (names[i] if i < len(names) else str(i) for i in itertools.count())
    arguments = dict(zip(positions, value.args, strict=False))
    parts.append(Node(str(len(arguments))))
    scope = None
    if type(function) is FunctionType and names:
        scope = Scope(function)
    with walk.within(owner=None if is_users_function(function) else "library"):
        walk.hold([*value.args, *value.keywords.values()])
    for name, argument in (*arguments.items(), *value.keywords.items()):
        if scope and scope.usage.only_tallies(name) and type(argument) in TALLY_TYPES:
            continue
        if not walk.deep:
            parts += yield from captured(walk, value, name, argument, name)
        elif node := (yield from walk.variable(value, name, argument)):
            node = as_users(walk, node)
            parts.append(named(name, node).noting([Note("fact", f"argument {name}", node.text)]))
    return combine("", parts)


def _users_methods(cls: type) -> list[FunctionType]:
    return [method for base in cls.__mro__ if is_users(base) for method in methods(base)]


@functools.lru_cache(maxsize=256)
def _changing_attributes(cls: type) -> set[str]:
    codes = [code_of(m) for m in _users_methods(cls) if m.__name__ not in CONSTRUCTORS]
    cached = {
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if type(member) is functools.cached_property
    }
    return cached.union(*(usage(code).changed_attributes(code.co_varnames[0]) for code in codes))


@functools.lru_cache(maxsize=256)
def _has_native_state(cls: type) -> bool:
    return any(
        not base.__flags__ & _HEAP_TYPE
        or type(vars(base).get("__new__")) is type(len)
        or type(vars(base).get("__init__")) is type(object.__init__)
        for base in cls.__mro__[:-1]
        if origin(base.__module__).package != "typing"
    )


@functools.lru_cache(maxsize=256)
def _is_inert(cls: type) -> bool:
    # A user's subclass may compute anything, unless it is a part of logging.
    bases = [b for b in cls.__mro__ if not is_users(cls) or b.__module__ == "logging"]
    return any(f"{base.__module__}.{base.__name__}".startswith(_INERT) for base in bases)


def _is_output_stream(value: Any) -> bool:
    if value is sys.stdout or value is sys.stderr:
        return True
    return (
        issubclass(type(value), io.IOBase)
        and str(getattr(value, "mode", "r"))[0] in "wax"
        and ("+" not in value.mode)
    )


def _essence(value: Any, *, without_attributes: bool) -> object:
    """Give the plain values that an object would be rebuilt from."""
    if (plain := arrays.stand_in(value)) is not None:
        return plain
    if issubclass(type(value), weakref.ref):
        return value()
    if is_instance(value, "multiprocessing.sharedctypes", "Synchronized"):
        return value.value
    if is_instance(value, "pydantic._internal._decorators", "Decorator"):
        return value.cls_var_name, value.info  # It also holds its class's address.
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise arrays.Indescribable(
            f"a {class_name(type(value))} object, which cannot be pickled"
        ) from error
    if isinstance(recipe, str):  # A singleton, such as a ufunc.
        return recipe, vars(value).get("__wrapped__") if hasattr(value, "__dict__") else None
    build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if without_attributes and type(state) is dict and state.keys() == vars(value).keys():
        state = None
    return build, arguments, _settled(value, state), list(items or ()), list(pairs or ())


def _settled(value: Any, state: Any) -> Any:
    """Leave out the parts of a lazy array's state that opening or reading it again changes."""
    cls = type(value)
    if is_instance(value, "xarray.backends", "CachingFileManager") and type(state) is tuple:
        return [part for part in state if part is not getattr(value, "_manager_id", None)]
    package = cls.__module__.partition(".")[0]
    if type(state) is not dict or package not in ("dask", "zarr"):
        return state
    return {
        name: part
        for name, part in state.items()
        if not isinstance(getattr(cls, name, None), functools.cached_property)
        and not (package == "dask" and name in _GRAPH_CACHES)
    }
