"""The iterator over one epoch of a stream."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fuel_stream.streams import checkpoint, epochs, placement

if TYPE_CHECKING:
    from fuel_stream.streams import AbstractDataStream

_NOTE_START = "Raised in the stage "


class DataIterator(Iterator[Any]):
    """One epoch of a stream. It can be pickled or checkpointed at any point.

    Parameters
    ----------
    data_stream
        The stream whose ``get_data`` gives the items.
    request_iterator
        The requests to pass to it, if it takes any.
    as_dict
        Yield dicts from source name to value, not tuples.
    """

    # The request that met the data's end. Asking again repeats it, so the scheme draws no more.
    _unmet: tuple[Any, ...] = ()
    _failed_at: int | None = None
    # Serves the requests in place of the stream, for a reader that knows a short cut.
    _short_cut: Callable[[Any], Any] | None = None

    def __init__(
        self,
        data_stream: "AbstractDataStream",
        request_iterator: Iterator[Any] | None = None,
        as_dict: bool = False,
    ) -> None:
        self.data_stream = data_stream
        self.request_iterator = request_iterator
        self.as_dict = as_dict
        progress = data_stream._epoch_progress
        # A subclass may make its iterator by hand, without noting that an epoch has begun.
        if progress is None or progress.is_used:
            progress = epochs.begin_epoch(data_stream)
        self._epoch_progress = progress

    def __next__(self) -> Any:
        request, self._unmet = self._unmet, ()
        try:
            if self.request_iterator is None:
                data = self.data_stream.get_data()
            else:
                request = request or (next(self.request_iterator),)
                data = (self._short_cut or self.data_stream.get_data)(request[0])
        except StopIteration:
            self._unmet = request
            self._epoch_progress.ended = True
            raise
        except BaseException as error:
            self._record_failure(error)
            raise
        self._epoch_progress.position += 1
        return self._named(data) if self.as_dict else data

    def _named(self, data: Any) -> dict[str, Any]:
        sources, values = self.data_stream.sources, tuple(data)
        if len(values) != len(sources):
            raise ValueError(
                f"{self.data_stream.stage_name} gave {len(values)} values for the sources "
                f"{sources}. Set its sources to name them all."
            )
        return dict(zip(sources, values, strict=True))

    def _record_failure(self, error: BaseException) -> None:
        self._failed_at = self._epoch_progress.position
        if isinstance(error, Exception):
            self._add_note(error)

    def _add_note(self, error: Exception) -> None:
        # The innermost stage sees the error first, and it is the one to name.
        if not any(str(note).startswith(_NOTE_START) for note in getattr(error, "__notes__", ())):
            position = self.data_stream._failing_position(self._epoch_progress.position)
            error.add_note(f"{_NOTE_START}{self.data_stream.stage_name}, at item {position}.")

    def state_dict(self) -> dict[str, Any]:
        """Return a small state, fit for JSON, from which the next item can be reached again."""
        return checkpoint.state_of(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Move to where `state` was taken, for the rest of this epoch and all later ones.

        Raises
        ------
        ValueError
            If the state comes from another pipeline or seed.
        """
        checkpoint.restore(self, state)


class _ForeignIterator(DataIterator):
    """Counts the items of an iterator that a user's ``get_epoch_iterator`` made by itself."""

    request_iterator: Iterator[Any]

    def __next__(self) -> Any:
        current = self.data_stream._epoch_progress
        try:
            data = next(self.request_iterator)
        except StopIteration:
            self._epoch_progress.ended = True
            raise
        except BaseException as error:
            self._record_failure(error)
            raise
        finally:
            # A generator calls the base class's get_epoch_iterator only now; it is the same epoch.
            self.data_stream._epoch_progress = current
        self._epoch_progress.position += 1
        return data


def start_epoch(stream: "AbstractDataStream") -> DataIterator:
    """Start an epoch of any stream, with an iterator that counts what it delivers."""
    if (in_workers := placement.stand_in(stream)) is not None:
        in_workers.settle()
        return stream.get_epoch_iterator()
    before = stream._epoch_progress
    iterator: Iterator[Any] = stream.get_epoch_iterator()
    if stream._epoch_progress is before:
        epochs.begin_epoch(stream)
    elif isinstance(iterator, DataIterator) and iterator.data_stream is stream:
        return iterator
    # A wrapped iterator of ours counts by itself, so the wrapper needs a count of its own.
    stream._epoch_progress = epochs.following(before, epochs.progress_of(stream).scheme_state)
    return _ForeignIterator(stream, iter(iterator))
