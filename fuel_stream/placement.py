"""Where each stage of a chain runs."""

import textwrap
from typing import TYPE_CHECKING

from fuel_stream.checkpoint import stages

if TYPE_CHECKING:
    from fuel_stream.streams import AbstractDataStream


def explanation(stream: "AbstractDataStream") -> str:
    """Describe each stage of a chain."""
    return "\n".join(
        f"{stage._name}\n{textwrap.indent(repr(stage.spec), '    ')}" for stage in stages(stream)
    )
