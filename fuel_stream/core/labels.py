"""Fuel's view of axis labels: a loose dict that includes the batch axis."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from fuel_stream.core.spec import SourceSpec, Spec

Labels: TypeAlias = dict[str, Any]


def _is_tuple(labels: Any) -> bool:
    return isinstance(labels, tuple | list)


def rebatch(labels: Mapping[str, Any], was_batched: bool, batched: bool) -> Labels:
    """Add or remove the batch axis. What is not a tuple of labels passes as given."""
    if batched == was_batched:
        return dict(labels)

    def change(axes: Any) -> tuple[str, ...]:
        return ("batch", *axes) if batched else tuple(axis for axis in axes if axis != "batch")

    return {name: change(axes) if _is_tuple(axes) else axes for name, axes in labels.items()}


def labels_of(spec: Mapping[str, SourceSpec], batched: bool) -> Labels:
    known = {name: s.axis_labels for name, s in spec.items() if s.axis_labels is not None}
    return rebatch(known, False, batched)


def with_labels(
    spec: Mapping[str, SourceSpec], labels: Mapping[str, Any] | None, batched: bool
) -> Spec:
    """Put Fuel-style labels into a spec, where they fit the source's shape."""
    result = Spec(spec)
    for name, axes in (labels if isinstance(labels, Mapping) else {}).items():
        if name not in result:
            continue
        shape, own = result[name].shape, None
        if _is_tuple(axes):
            # Old scripts may call the batch axis something else, or leave it out.
            surplus = len(axes) - len(shape) if shape is not None else None
            first_is_batch = "batch" in axes[:1] or (batched and surplus == 1)
            own = tuple(axes[1:] if first_is_batch else axes)
            if "" in own or (shape is not None and len(own) != len(shape)):
                own = None
        old = result[name]
        result[name] = replace(old, axis_labels=own).with_names(old.categories, old.var_names)
    return result


def _assigning(edit: Callable[..., Any]) -> Any:
    def method(view: "LabelView", /, *args: Any, **kwargs: Any) -> Any:
        result = edit(view, *args, **kwargs)
        view._owner.axis_labels = dict(view)
        return result

    return method


class LabelView(dict[str, Any]):
    """Labels worked out from a spec. Editing them assigns them to their owner, as in Fuel."""

    def __init__(self, owner: Any, labels: Labels) -> None:
        super().__init__(labels)
        self._owner = owner

    __setitem__ = _assigning(dict.__setitem__)
    __delitem__ = _assigning(dict.__delitem__)
    update = _assigning(dict.update)
    pop = _assigning(dict.pop)
    setdefault = _assigning(dict.setdefault)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
