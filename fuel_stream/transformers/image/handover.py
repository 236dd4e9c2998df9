"""How a stage that resamples gets Pillow's images from an `ImagesFromBytes` just before it.

Making an array of a full-sized picture, only to turn it back, costs up to a third of the time.
The pixels that come out are the same either way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.values import Array
from fuel_stream.transformers.image.base import ImageTransformer
from fuel_stream.transformers.image.decoding import ImagesFromBytes, Receiver
from fuel_stream.transformers.image.loading import pillow, whole_size


class Decoded:
    """Stands for a picture's array between the two stages. `load` gives its Pillow image."""

    def __init__(self, picture: Any, load: Callable[[], Any]) -> None:
        self.shape, self._load = (len(picture.mode), *whole_size(picture)), load
        # Windows of it that have been resized already.
        self.resized: dict[tuple[int, ...], Array] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def window(self, top: int, left: int, height: int, width: int) -> Any:
        picture = self._load()
        # Unlike `crop`, this is not held to Pillow's limit on pixels, which ours replaces.
        window = pillow().new(picture.mode, (width, height), None)
        window.paste(picture, (-left, -top))
        return window


class TakesPillowImages(ImageTransformer):
    """A stage that tells the decoder what to make of each RGB or grey picture."""

    def _receiver(self, name: str) -> Receiver:
        """Give a source's receiver for the next item. Holding the stage would make a cycle."""
        raise NotImplementedError

    def _choose_hook(self) -> str:
        hook, decoder = super()._choose_hook(), self.data_stream
        # Subclasses, and methods that were set on the instance, expect arrays.
        is_ours = is_own_code(type(self))
        if is_ours and type(decoder) is ImagesFromBytes and "get_data" not in vars(decoder):
            is_decoded = set(self.which_sources) <= set(decoder.which_sources)
            sources = self.which_sources if is_decoded else ()
            receivers = {name: self._receiver(name) for name in sources}
            # The iterator is this stage's alone, whoever else reads the decoder.
            self.child_epoch_iterator.get_data_override = partial(decoder._get_data_for, receivers)
            # It is asked again for the next item, since a setting may be assigned in between.
            self._hook_name = None
        return hook
