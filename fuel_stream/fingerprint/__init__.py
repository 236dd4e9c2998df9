"""Describe values and code, so that an edited pipeline is noticed in any process."""

from fuel_stream.fingerprint.description import Description, describe, differences, running, survey
from fuel_stream.fingerprint.files import content_digests
from fuel_stream.fingerprint.hooks import InputFile, attributes

__all__ = [
    "Description",
    "InputFile",
    "attributes",
    "content_digests",
    "describe",
    "differences",
    "running",
    "survey",
]
