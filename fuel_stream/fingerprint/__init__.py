"""Describe values and code, so that an edited pipeline is noticed in any process."""

from fuel_stream.fingerprint.description import (
    Description,
    describe,
    differences,
    reached_generators,
    running,
)
from fuel_stream.fingerprint.files import content_digests
from fuel_stream.fingerprint.hooks import InputFile, attributes
from fuel_stream.fingerprint.observation import Accesses, report

__all__ = [
    "Accesses",
    "Description",
    "InputFile",
    "attributes",
    "content_digests",
    "describe",
    "differences",
    "reached_generators",
    "report",
    "running",
]
