"""Mends the API reference."""

import re
from pathlib import Path
from typing import Any

import griffe

ARCHITECTURE = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
ENGINE = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\| `[^|]*", ARCHITECTURE, re.M))))
ENGINE -= {"stateless", "transform_spec"}


class PublicMembers(griffe.Extension):
    """Leaves out the engine's protocol, and shows what `Dataset` has from its private base."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        for name in ENGINE & set(cls.members):
            cls.del_member(name)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        dataset = pkg["datasets.base.Dataset"]
        for name, member in pkg["streams.source.DataSource"].members.items():
            if member.docstring and name not in dataset.members:
                dataset.set_member(name, griffe.Alias(name, member))


class OwnAnnotations(griffe.Extension):
    """Where one entry, ``workers, executor``, covers several names, gives each its own type."""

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
