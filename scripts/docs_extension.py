"""Mends the API reference where one docstring entry, ``workers, executor``, covers several names.

Griffe would give each of them the type and default of the first.
"""

from typing import Any

import griffe


class OwnAnnotations(griffe.Extension):
    def on_object(self, *, obj: Any, **_: Any) -> None:
        if obj.docstring is None or not (obj.is_class or obj.is_function):
            return
        parameters = {parameter.name: parameter for parameter in obj.parameters}
        for section in obj.docstring.parsed:
            if section.kind is not griffe.DocstringSectionKind.parameters:
                continue
            for entry in section.value:
                own = parameters.get(entry.name.lstrip("*"))
                entry.annotation = own and own.annotation
                entry.default = None if own is None or "*" in entry.name else own.default
