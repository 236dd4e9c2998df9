"""Small pipelines that between them use every built-in transformer.

Each module here may define `ENTRIES`, a dict from a name to an `Entry`, and `BASES`, the classes
that exist only to be subclassed. `test_every_builtin.py` finds both by itself.
"""

from tests.transformers.catalogue.inputs import Entry, dense, ragged, text

__all__ = ["Entry", "dense", "ragged", "text"]
