"""A function that gets a random generator for each item."""

from collections.abc import Callable, Iterator
from collections.abc import Mapping as MappingType
from dataclasses import replace
from typing import Any

from fuel_stream.core.borrowing import global_generators, put_back, reseed, sole_borrower
from fuel_stream.core.declarations import EpochState
from fuel_stream.core.randomness import CarriedState, resolve_seed
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item
from fuel_stream.fingerprint.seeding import Seeding, seeding_of
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.ranks import stage_rngs
from fuel_stream.transformers.base import Seeded
from fuel_stream.transformers.mapping import Mapping


class RandomMapping(Seeded, Mapping):
    """Apply a function that takes an item and a `numpy.random.Generator` of that item's own.

    The draws differ between items and epochs, and are the same with any number of workers and
    after any checkpoint. That also holds if, on every call, the function seeds a global generator
    with a number from `rng`, but then that generator is not put back afterwards.

    Parameters
    ----------
    data_stream, spec, **kwargs
        As for `Mapping`.
    mapping
        Called as ``mapping(item, rng)``; returns a tuple.
    seed
        None means ``config.default_seed``.
    seed_globals
        For code that takes no `rng`, as torchvision's and albumentations' transforms do not. For
        each item, seed ``random``, ``numpy.random``, PyTorch's CPU generator and any generator
        that `mapping` holds, and then put them back. Threads share those, so the stage then runs
        in worker processes only.
    """

    seed_globals = False
    _seeding: EpochState[Seeding | None] = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[..., Any],
        *,
        seed: int | None = None,
        seed_globals: bool = False,
        spec: MappingType[str, SourceSpec] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, mapping, spec=spec, **kwargs)
        self.seed = resolve_seed(seed)
        self.seed_globals = bool(seed_globals)

    def _find_seeding(self) -> Seeding:
        if self._seeding is None:
            reached = super()._outside_generators()
            self._seeding = seeding_of(self.mapping, reached, self.seed_globals)
        return self._seeding

    def _outside_generators(self) -> list[tuple[str, Any]]:
        return self._find_seeding().unseeded

    def carried_state(self) -> CarriedState:
        seeds = self.seed_globals or self._find_seeding().is_by_hand
        return replace(super().carried_state(), seeds_globals=seeds)

    def _call_mapping(self, argument: Any) -> Any:
        rng = self._item_rng()
        if self.seed_globals:
            return self._call_seeded(argument, rng)
        if self._find_seeding().is_by_hand:
            with sole_borrower():
                return self._call(argument, rng)
        return self._call(argument, rng)

    def _plain_call(self) -> Callable[[Item], Any] | None:
        if type(self) is not RandomMapping or self.seed_globals or self._find_seeding().is_by_hand:
            return None
        mapping, rng_at = self.mapping, stage_rngs(self)
        upstream = self.child_epoch_iterator.stage_progress
        return lambda data: mapping(data, rng_at(upstream.position - 1))

    def _call(self, argument: Any, rng: Any) -> Any:
        return self.mapping(argument, rng)

    def _call_seeded(self, argument: Any, rng: Any) -> Any:
        shared = global_generators()
        # The held ones come first, so that their seeds do not depend on what is imported.
        generators = [*self._find_seeding().held, *shared.values()]
        # The first 8 words have seeded `rng`.
        seeds = rng.bit_generator.seed_seq.generate_state(8 + len(generators))[8:].tolist()
        with sole_borrower(), put_back(generators):
            for generator, seed in zip(generators, seeds, strict=True):
                reseed(generator, seed)
            result = self._call(argument, rng)
            # A generator expression makes its draws only when it is read.
            result = tuple(result) if isinstance(result, Iterator) else result
        if "torch" not in shared and "torch" in global_generators():
            raise RuntimeError(
                f"{self.stage_title} imported torch during a call, too late for it to be seeded. "
                "Import it, and build the transforms, outside the function."
            )
        return result
