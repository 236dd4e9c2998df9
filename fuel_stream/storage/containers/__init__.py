"""The three formats. A container only places blocks, and says where they are."""

from fuel_stream.storage.containers.base import Container, container_for

__all__ = ["Container", "container_for"]
