"""The stages behind `map`, `flat_map`, `filter` and `keep`, whose functions take dicts."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from fuel_stream.config_parser import DEFAULT_SEED
from fuel_stream.core.borrowing import global_states
from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import LEFT_OUT, EpochState
from fuel_stream.core.failures import may_skip, never_skip
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import UNKNOWN, SourceSpec, checked_spec
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.values import Item, as_tuple
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint.generators import module_of_draw
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import start_epoch
from fuel_stream.streams.peeking import check_put_back, peeking
from fuel_stream.streams.stage import Step
from fuel_stream.transformers.base import checked_names
from fuel_stream.transformers.filtering import Filter
from fuel_stream.transformers.flat_mapping import FlatMapping
from fuel_stream.transformers.mapping import MapsItems, function_name
from fuel_stream.transformers.random_mapping import RandomMapping
from fuel_stream.transformers.sources import FilterSources

# At run time the mixin must not be a stage, or its defaults would override the other base's.
if TYPE_CHECKING:
    _Stage = MapsItems
else:
    _Stage = object

# The first rows may be broken ones, which a later `SkipErrors` drops.
_MOST_FAILURES = 1000
_SCALARS = frozenset({str, bytes, int, float, bool})


def _note_misspelling(error: KeyError, sources: Sequence[str]) -> None:
    if hint := did_you_mean(error.args[:1], sources):
        error.add_note(f"The row has the sources {tuple(sources)}.{hint}")


@functools.lru_cache(maxsize=256)
def _dict_maker(names: tuple[str, ...]) -> Callable[[Item], dict[str, Any]]:
    """Compile a dict display, which takes a third of the time of ``dict(zip(names, item))``."""
    keys = {f"key{number}": name for number, name in enumerate(names)}
    pairs = ", ".join(f"{key}: item[{number}]" for number, key in enumerate(keys))
    return eval(f"lambda item: {{{pairs}}}", keys)  # type: ignore[no-any-return]


class _Layout:
    """How to merge a function's results into rows, learned from its first result."""

    def __init__(
        self, names: tuple[str, ...], data: Item, result: Mapping[str, Any], drop: tuple[str, ...]
    ) -> None:
        self.names, self.keys, row = names, tuple(result), dict(zip(names, data, strict=False))
        # Where each source is among the row's values, followed by the result's.
        places = {name: place for place, name in enumerate((*names, *self.keys))}
        if unknown := [name for name in drop if name not in places]:
            hint = did_you_mean(unknown, places)
            raise ValueError(f"drop names {unknown}, but the sources are {tuple(places)}.{hint}")
        self.sources = tuple(name for name in places if name not in drop)
        if not self.sources or not all(isinstance(name, str) for name in self.sources):
            raise ValueError(f"A row needs one or more sources, named by text, not {self.sources}.")
        chosen = [places[name] for name in self.sources]
        self.pick = (
            itemgetter(*chosen) if chosen[1:] else itemgetter(slice(chosen[0], chosen[0] + 1))
        )
        # The sources that are unchanged in the first row, and so keep their spec.
        self.kept = [n for n in self.sources if n in row and result.get(n, row[n]) is row[n]]
        # The kept sources that the function returns too, and so may change in a later row.
        self.returned = [(name, names.index(name)) for name in self.kept if name in result]

    def mark_changed(self, name: str) -> None:
        self.kept = [each for each in self.kept if each != name]
        self.returned = [pair for pair in self.returned if pair[0] != name]


class _MergesRows(_Stage):
    """What `map` and `flat_map` share: their sources follow from a first result."""

    drop: tuple[str, ...]
    _given_spec: dict[str, SourceSpec]
    _learned: _Layout | None = None
    # True during the trial, both here and in the clone that runs it.
    _is_learning = False

    def _set_options(self, drop: Any, spec: Mapping[str, SourceSpec] | None) -> None:
        self.drop, self._given_spec = as_tuple(drop), checked_spec(spec, tuple(spec or ()))
        self._sources, self._names_result = None, True

    @property
    def stage_title(self) -> str:
        return f"{self._public_name}({function_name(self.mapping)})"  # type: ignore[attr-defined]

    @property
    def sources(self) -> tuple[str, ...]:
        return self._layout.sources if self._sources is None else self._sources

    @sources.setter
    def sources(self, names: Sequence[str]) -> None:
        self._sources = tuple(names)

    @property
    def _layout(self) -> _Layout:
        self.stage_prepare()
        assert self._learned is not None
        return self._learned

    def stage_prepare(self) -> None:
        if self._learned is None and not self._is_learning:
            self._is_learning = True
            try:
                self._learn_from(self._run_trial())
            finally:
                self._is_learning = False

    def _run_trial(self) -> Any:
        """Run a clone of this stage until its function has given a result, and return it."""
        errors: list[Exception] = []
        with peeking(self) as clones:
            items = start_epoch(clone := clones[id(self)])
            while clone._learned is None:
                try:
                    if next(items, None) is None:
                        break
                except Exception as error:
                    errors.append(error)
                    if not may_skip(error) or len(errors) == _MOST_FAILURES:
                        raise errors[0] if may_skip(error) else error from None
        if errors and clone._learned is None:
            raise errors[0]
        check_put_back(clone, "Name the sources, with pipe(Mapping, function, sources=...)")
        return clone

    def _learn_from(self, clone: Any) -> None:
        # A stream with no rows has no other sources than those that are described.
        names, described = tuple(self.data_stream.sources), dict.fromkeys(self._given_spec)
        layout = clone._learned or _Layout(names, names, described, self.drop)
        checked_spec(self._given_spec, layout.sources)
        self._learned = layout

    def _argument(self, data: Item) -> Any:
        layout = self._learned
        return _dict_maker(layout.names if layout else tuple(self.data_stream.sources))(data)

    def _named_item(self, result: Any, data: Item) -> Item:
        layout = self._learned
        if type(result) is dict and layout and tuple(result) == layout.keys:
            values: Iterable[Any] = result.values()
        else:
            layout = self._layout_for(result, data)
            values = map(result.__getitem__, layout.keys)
        for name, place in layout.returned:
            if (value := result[name]) is not data[place] and name not in self._given_spec:
                is_alike = type(value) is type(data[place]) and type(value) in _SCALARS
                if not is_alike or self._input_spec[name].categories is not None:
                    self._check_edit(name, value, "Describe it in spec=.")
        return layout.pick((*data, *values))  # type: ignore[no-any-return]

    _item_of = _named_item

    def _keeps_spec_of(self, name: str) -> bool:
        return name not in self._given_spec and (not self._learned or name in self._learned.kept)

    def _on_edit_in_place(self, name: str, value: Any) -> None:
        if not self._is_learning:
            super()._on_edit_in_place(name, value)
        elif self._learned:
            self._learned.mark_changed(name)

    def _layout_for(self, result: Any, data: Item) -> _Layout:
        """Learn the layout from a first result, or check a later one against it."""
        if not isinstance(result, Mapping):
            mistake = TypeError(
                f"{self.stage_title} must give a dict, such as {{'name': value}}, not "
                f"{type(result).__name__}."
            )
            never_skip(mistake)
            raise mistake
        if (layout := self._learned) is None:
            try:
                names = tuple(self.data_stream.sources)
                layout = self._learned = _Layout(names, data, result, self.drop)
            except ValueError as error:
                never_skip(error)
                raise
        if len(result) != len(layout.keys) or not all(map(result.__contains__, layout.keys)):
            clash = SpecError(
                f"{self.stage_title} gave the keys {tuple(result)}, but {layout.keys} for its "
                "first row. Give the same keys for every row, with None where there is no value."
            )
            never_skip(clash)
            raise clash
        return layout

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        layout = self._layout
        known = {name: spec[name] for name in layout.kept} | dict(self._given_spec)
        return {name: known.get(name, UNKNOWN) for name in layout.sources}

    def _passed_labels(self, labels: Labels) -> Labels:
        kept = set(self._layout.kept) - set(self._given_spec)
        return {name: axes for name, axes in labels.items() if name in kept}


class RowMapping(_MergesRows, RandomMapping):
    _public_name = "map"

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[..., Any],
        *,
        drop: str | Iterable[str] = (),
        spec: Mapping[str, SourceSpec] | None = None,
        seed: int | None = None,
        stateful: bool | None = None,
    ) -> None:
        super().__init__(data_stream, mapping, seed=seed, stateful=stateful)
        self._set_options(drop, spec)
        self.seed_globals = self._has_seed = seed is not None

    def _fingerprint(self) -> dict[str, Any]:
        # Reading `stage_seed` runs the trial, so do that only if the default seed was changed.
        has_seed = self._has_seed or (self.seed != DEFAULT_SEED and self.stage_seed is not None)
        return super()._fingerprint() | {"seed": self.seed if has_seed else LEFT_OUT}

    @property
    def stage_seed(self) -> int | None:
        self.stage_prepare()
        return self.seed if self.seed_globals else None

    def _find_seeding(self) -> Any:
        # Code that names a global generator is seeded even if its first row makes no draw.
        seeding = super()._find_seeding()
        is_named = any(rng is None and module_of_draw(name) for name, rng in seeding.unseeded)
        return self._seed_from_now() if is_named and not seeding.is_by_hand else seeding

    def _seed_from_now(self) -> Any:
        self.seed_globals, self._seeding = True, None
        return super()._find_seeding()

    def _learn_from(self, clone: Any) -> None:
        super()._learn_from(clone)
        if clone.seed_globals:
            self._seed_from_now()

    def _call_mapping(self, argument: Any) -> Any:
        seeding = self._seeding or self._find_seeding()
        if self.seed_globals or seeding.is_by_hand:
            return super()._call_mapping(argument)
        if self._learned is not None:
            return self._call(argument, None)
        # One call may only load a model, so it takes two to show that every row draws.
        spare = copied(argument)
        result, has_drawn = self._call_and_detect_draws(argument)
        if has_drawn and self._call_and_detect_draws(spare)[1]:
            self._seed_from_now()
        return result

    def _call_and_detect_draws(self, argument: Any) -> tuple[Any, bool]:
        before = global_states()
        return self._call(argument, None), global_states() != before

    def _item_rng(self) -> Any:
        return super()._item_rng() if self.seed_globals else None

    def _call(self, argument: Any, rng: Any) -> Any:
        try:
            return self.mapping(argument)
        except KeyError as error:
            _note_misspelling(error, self.data_stream.sources)
            raise

    def example_step(self) -> Step | None:
        step, layout = super().example_step(), self._learned
        if step is None or layout is None or self._coded != []:
            return step
        if self.seed_globals or self._find_seeding().is_by_hand:
            return step
        function, names, pick = self.mapping, layout.names, layout.pick
        keys, as_dict = None if layout.returned else layout.keys, _dict_maker(names)

        def transform(data: Item) -> Item:
            try:
                result = function(as_dict(data))
            except KeyError as error:
                _note_misspelling(error, names)
                raise
            if type(result) is dict and tuple(result) == keys:
                return pick((*data, *result.values()))  # type: ignore[no-any-return]
            return self._named_item(result, data)

        return transform

    @property
    def _keeps_examples(self) -> bool:  # type: ignore[override]
        return bool(self._layout.kept)


class RowFlatMapping(_MergesRows, FlatMapping):
    _public_name = "flat_map"

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[..., Iterable[Any]],
        *,
        drop: str | Iterable[str] = (),
        spec: Mapping[str, SourceSpec] | None = None,
        stateful: bool | None = None,
    ) -> None:
        # A placeholder name, since asking the stream for its sources could run an earlier map.
        super().__init__(data_stream, mapping, sources="data", stateful=stateful)
        self._set_options(drop, spec)

    def _items_of(self, data: Item) -> list[Item]:
        copies = self._copy_codes(data)
        try:
            items = super()._items_of(data)
        except KeyError as error:
            _note_misspelling(error, self.data_stream.sources)
            raise
        self._check_codes(copies, data)
        return items


class RowFilter(Filter):
    predicate: Callable[..., Any]
    _public_name = "filter"

    def __init__(
        self,
        data_stream: AbstractDataStream,
        predicate: Callable[..., Any],
        *,
        stateful: bool | None = None,
    ) -> None:
        super().__init__(data_stream, predicate, stateful=stateful)
        if data_stream.stage_is_batched:
            raise ValueError(
                "filter judges single examples, but this stream gives batches. Put filter before "
                "batch, or after pipe(Unpack)."
            )

    @property
    def stage_title(self) -> str:
        return f"filter({function_name(self.predicate)})"

    @functools.cached_property
    def _names(self) -> EpochState[tuple[str, ...]]:
        return tuple(self.data_stream.sources)

    def _if_kept(self, data: Item) -> Item | None:
        try:
            verdict = self.predicate(_dict_maker(self._names)(data))
        except KeyError as error:
            _note_misspelling(error, self._names)
            raise
        return data if verdict is True or self._is_true(verdict) else None


class Keep(FilterSources):
    _public_name = stage_title = "keep"

    def __init__(self, data_stream: AbstractDataStream, sources: Sequence[str]) -> None:
        if not sources or len(set(sources)) < len(sources):
            raise ValueError(f"keep needs one or more different sources, not {sources}.")
        super().__init__(data_stream, checked_names(sources, data_stream, "keep"))
        self._kept, self.sources = list(map(data_stream.sources.index, sources)), sources
