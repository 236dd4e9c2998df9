"""`Mapping`, and the base classes of all the transformers that call a user's function."""

import difflib
import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence, ValuesView
from collections.abc import Mapping as MappingType
from typing import Any

import numpy as np

from fuel_stream.core.copying import IMMUTABLE, copied
from fuel_stream.core.declarations import LEFT_OUT, EpochState, assignable, is_own_code
from fuel_stream.core.failures import never_skip
from fuel_stream.core.labels import Labels
from fuel_stream.core.randomness import CarriedState, generators_in, has_state
from fuel_stream.core.spec import (
    UNKNOWN,
    SourceSpec,
    checked_spec,
    declared_spec,
    fits,
    same_dtype,
    spec_of_examples,
    spec_of_value,
)
from fuel_stream.core.values import Item, as_tuple, is_object_array
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint import survey
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Step, watch_of, with_findings
from fuel_stream.transformers.base import AgnosticTransformer, Transformer, checked_stream

_NAME_ALL = "Describe it in spec=, or name all the sources with sources= in place of add_sources=."


def function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


@functools.lru_cache(maxsize=64)
def _is_misspelt(keys: tuple[Any, ...], names: tuple[str, ...]) -> bool:
    return any(difflib.get_close_matches(str(key), names, cutoff=0.7) for key in keys)


def _may_hold_codes(value: Any) -> bool:
    """Tell whether a source with this value could be class codes that can be edited in place."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "iuO"
    return value is None or type(value) not in IMMUTABLE


def _has_same_codes(old: Any, new: Any) -> bool:
    if isinstance(old, list | tuple) or is_object_array(old):
        return len(old) == len(new) and all(map(_has_same_codes, old, new))
    return old is new or np.array_equal(old, new)


class Reordering:
    """A function of a batch after which the spec, the labels and the counts are as before."""

    @property
    def _only_reorders(self) -> bool:
        return True


class CallsFunction(Transformer):
    """What the stages that call a user's function share: is it stateless, and what is it called."""

    _generators_found: EpochState[list[tuple[str, Any]] | None] = None
    stateful: bool | None = None

    @property
    def _user_function(self) -> Callable[..., Any]:
        raise NotImplementedError

    def _check_function(self) -> None:
        if not callable(self._user_function):
            raise TypeError(
                f"{type(self).__name__} needs a function, not {self._user_function!r:.80}."
            )

    def _outside_generators(self) -> list[tuple[str, Any]]:
        """List the random generators that the function uses, each with its name."""
        if self._generators_found is None:
            watch = watch_of(self)
            self._generators_found = (
                watch.generators if watch else [*survey(self._user_function).generators.values()]
            )
        return self._generators_found

    @assignable
    def stateless(self) -> bool:
        is_seen_stateful = self.stage_watch is not None and self.stage_watch.is_stateful
        return not (self.stateful or is_seen_stateful or self._outside_generators())

    def users_code(self) -> Sequence[Any]:
        function = self._user_function
        return [
            *super().users_code(),
            *([] if is_own_code(function) and inspect.isfunction(function) else [function]),
        ]

    def claims_stateless(self) -> bool:
        # A subclass that overrides a data hook has False in the place of this class's property.
        return not self.stateful and type(self).stateless is not False

    def carried_state(self) -> CarriedState:
        outside = self._outside_generators()
        generators = generators_in(self) + [rng for _, rng in outside if has_state(rng)]
        if self.stateful:
            return CarriedState(generators, outside, "it was given stateful=True")
        return with_findings(self, CarriedState(generators, outside))

    @property
    def stage_title(self) -> str:
        return f"{type(self).__name__}({function_name(self._user_function)})"

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"stateful": True if self.stateful else LEFT_OUT}


class MapsItems(CallsFunction):
    """What the stages whose function makes whole items share."""

    # Whether ``sources=`` has named the result.
    _names_result = False
    # The positions of the input's sources whose categories an edit in place would make untrue.
    _coded: EpochState[list[int] | None] = None

    def _set_mapping(
        self, mapping: Callable[..., Any], accepts: type, stateful: bool | None
    ) -> None:
        if accepts not in (list, dict):
            raise ValueError(f"mapping_accepts must be list or dict, not {accepts!r}.")
        self.mapping, self.mapping_accepts, self.stateful = mapping, accepts, stateful
        self._check_function()

    def _name_sources(self, sources: str | Iterable[str]) -> None:
        # Not through `sources`, which a subclass may have made a read-only property.
        self._sources, self._names_result = as_tuple(sources), True
        if not self._sources or len(set(self._sources)) < len(self._sources):
            raise ValueError(f"sources must be one or more different names, not {self._sources}.")

    @property
    def _user_function(self) -> Callable[..., Any]:
        return self.mapping

    def _argument(self, data: Item) -> Any:
        if self.mapping_accepts is dict:
            return OrderedDict(zip(self.data_stream.sources, data, strict=True))
        return data

    def _named_item(self, result: Any, data: Item) -> Item:
        """Make an item of a result: a tuple, or a dict, which the input's values fill out."""
        sources = self.sources
        if isinstance(result, MappingType):
            given = dict(zip(self.data_stream.sources, data, strict=True))
            if missing := [name for name in sources if name not in result and name not in given]:
                raise SpecError(
                    f"{self.stage_title} gave the keys {tuple(result)}, and its input has "
                    f"{tuple(given)}, so there is no value for the sources {missing}."
                )
            # A misspelt key would let the input's value pass through in its place.
            stray = [key for key in result if key not in sources and key not in given]
            kept = tuple(name for name in sources if name in given) if stray else ()
            if kept and (
                not all(map(result.__contains__, kept)) or _is_misspelt(tuple(stray), kept)
            ):
                raise SpecError(
                    f"{self.stage_title} gave the keys {stray}, which are not among its sources "
                    f"{sources}. Correct the spelling, name them as sources, or leave them out."
                )
            return tuple([result[name] if name in result else given[name] for name in sources])
        if not isinstance(result, tuple | list):
            raise TypeError(
                f"{self.stage_title} must give a tuple or a dict with a value for each of "
                f"{sources}, not {type(result).__name__}. For one source, write `(value,)`."
            )
        if len(result) != len(sources):
            raise SpecError(
                f"{self.stage_title} gave {len(result)} values for the sources {sources}. Name "
                "them all in sources=."
            )
        return tuple(result)

    @functools.cached_property
    def _input_spec(self) -> EpochState[MappingType[str, SourceSpec]]:
        return declared_spec(self.data_stream)

    def _keeps_spec_of(self, name: str) -> bool:
        """Tell whether a source of the input has the same spec in the output."""
        return False

    def _copy_codes(self, data: Item) -> dict[int, Any]:
        """Copy the sources that keep their categories, before the function can edit them."""
        if self._coded is None:
            # The spec is asked for last, because working it out may scan a list in memory.
            self._coded = [
                place
                for place, (name, value) in enumerate(
                    zip(self.data_stream.sources, data, strict=False)
                )
                if _may_hold_codes(value)
                and self._keeps_spec_of(name)
                and self._input_spec[name].categories is not None
            ]
        return {place: copied(data[place]) for place in self._coded}

    def _check_codes(self, copies: dict[int, Any], data: Item) -> None:
        for place, old in copies.items():
            if not _has_same_codes(old, data[place]):
                self._on_edit_in_place(self.data_stream.sources[place], data[place])

    def _on_edit_in_place(self, name: str, value: Any) -> None:
        self._check_edit(name, value, "Describe it in spec=.")

    def _check_edit(self, name: str, value: Any, remedy: str) -> None:
        """Refuse a new value of which the spec that its source keeps would be untrue."""
        kept = self._input_spec[name]
        found = spec_of_value(value) if self.produces_examples else spec_of_examples(value)
        has_dtype = (
            kept.dtype is None
            or kept.dtype is object
            or found.dtype is None
            or same_dtype(kept.dtype, found.dtype)
        )
        has_shape = found.shape is None or fits(found.shape, kept.shape)
        if kept.categories is not None or not (has_dtype and has_shape):
            error = SpecError(
                f"{self.stage_title} changed source {name!r}, so its dtype, shape or categories "
                f"no longer hold. {remedy}"
            )
            never_skip(error)
            raise error

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"the use of sources=": self._names_result or None}


class Mapping(MapsItems, AgnosticTransformer):
    """Apply a function to each item.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    mapping
        Takes a tuple in source order and returns a tuple.
    add_sources
        Names for what `mapping` returns, which is then appended to the item. A dict may also
        hold new values for the input's sources.
    mapping_accepts
        `dict` for a function that takes and returns dicts from source name to value.
    sources
        Names for all of the result. The function may then return a dict: a name that it lacks
        passes through from the input. A new key that is not among `sources` raises `SpecError` if a
        name passes through or resembles it, as it may be misspelt. Other keys are left out.
    spec
        A `SourceSpec` for any source that the function returns. The others are unknown.
    stateful
        Whether the function remembers something between items, and so must see them all, in
        order. By default it is watched as it runs. False says that what it keeps is only a cache.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[..., Any],
        add_sources: str | Iterable[str] | None = None,
        mapping_accepts: type = list,
        *,
        sources: str | Iterable[str] | None = None,
        spec: MappingType[str, SourceSpec] | None = None,
        stateful: bool | None = None,
        **kwargs: Any,
    ) -> None:
        checked_stream(data_stream, type(self).__name__)
        super().__init__(data_stream, data_stream.produces_examples, **kwargs)
        self._set_mapping(mapping, mapping_accepts, stateful)
        if sources is not None:
            if add_sources:
                raise ValueError("Mapping takes sources or add_sources, not both.")
            self._name_sources(sources)
        added = as_tuple(add_sources or ())
        self.add_sources = added or None
        if added:
            # Not through `sources`, which a subclass may have made a read-only property.
            self._sources = (*data_stream.sources, *added)
            if len(set(self._sources)) < len(self._sources):
                raise ValueError(f"add_sources would repeat a name in {self._sources}.")
        self._given_spec = checked_spec(spec, self.sources) if spec is not None else {}

    def _call_mapping(self, argument: Any) -> Any:
        return self.mapping(argument)

    def transform_any(self, data: Item) -> Item:
        copies = None if self._coded == [] else self._copy_codes(data)
        item = self._item_of(self._call_mapping(self._argument(data)), data)
        if copies:
            self._check_codes(copies, data)
        return item

    def _keeps_spec_of(self, name: str) -> bool:
        return bool(self.add_sources) and name not in self._given_spec

    def example_step(self) -> Step | None:
        step = super().example_step()
        if step is None or self.mapping_accepts is dict or (self.add_sources and self._coded != []):
            return step
        if (mapping := self._plain_call()) is None:
            return step
        width = -1 if self.add_sources else len(self.sources)

        def transform_any(data: Item) -> Item:
            result = mapping(data)
            is_item = type(result) is tuple and len(result) == width
            return result if is_item else self._item_of(result, data)

        return transform_any

    def _plain_call(self) -> Callable[[Item], Any] | None:
        """Give a function that does all that `_call_mapping` does, with nothing left to look up."""
        return self.mapping if type(self) is Mapping else None

    def _item_of(self, result: Any, data: Item) -> Item:
        if type(result) is not tuple and isinstance(result, Iterator | ValuesView):
            result = tuple(result)
        if self._names_result:
            return self._named_item(result, data)
        if self.mapping_accepts is dict:
            return self._from_dict(result, data)
        if not isinstance(result, tuple | list):
            raise TypeError(
                f"{self.stage_title} must return a tuple with a value for each of "
                f"{self.add_sources or self.sources}, not {type(result).__name__}. "
                "For one source, write `return (value,)`."
            )
        item = (*data, *result) if self.add_sources else tuple(result)
        if len(item) != len(self.sources):
            raise ValueError(
                f"{self.stage_title} returned {len(result)} values for the sources "
                f"{self.add_sources or self.sources}. Name them all with sources=, or "
                "the new ones with add_sources=."
            )
        return item

    def _from_dict(self, result: Any, data: Item) -> Item:
        names = self.add_sources or self.sources
        if not isinstance(result, MappingType):
            raise TypeError(f"{self.stage_title} must return a dict, not {type(result).__name__}.")
        if any(name not in result for name in names) or any(n not in self.sources for n in result):
            raise KeyError(
                f"{self.stage_title} must return the sources {names}, not {tuple(result)}."
            )
        if not self.add_sources:
            return tuple([result[name] for name in names])
        for name, old in zip(self.data_stream.sources, data, strict=True):
            if result.get(name, old) is not old and name not in self._given_spec:
                self._check_edit(name, result[name], _NAME_ALL)
        return self._named_item(result, data)

    def _fingerprint(self) -> dict[str, Any]:
        keeps_edits = bool(self.add_sources) and self.mapping_accepts is dict
        return super()._fingerprint() | ({"(revision)": 2} if keeps_edits else {})

    def transform_spec(self, spec: MappingType[str, SourceSpec]) -> MappingType[str, SourceSpec]:
        known = {**(spec if self._keeps_examples else {}), **self._given_spec}
        return {name: known.get(name, UNKNOWN) for name in self.sources}

    def _passed_labels(self, labels: Labels) -> Labels:
        kept = {name: axes for name, axes in labels.items() if name not in self._given_spec}
        return kept if self._keeps_examples else {}

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return () if isinstance(self.mapping, Reordering) else super().item_origins(request)

    @property
    def _keeps_examples(self) -> bool:  # type: ignore[override]
        return bool(self.add_sources) or (
            isinstance(self.mapping, Reordering) and self.mapping._only_reorders
        )
