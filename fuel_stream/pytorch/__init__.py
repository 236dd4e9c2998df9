"""Streams for PyTorch. Importing this needs the ``torch`` extra."""

from fuel_stream.pytorch.stream import TorchStream

__all__ = ["TorchStream"]
