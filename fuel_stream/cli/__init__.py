"""The ``fuel-stream`` command. docs/cli.md is its manual."""

from fuel_stream.cli.program import main

__all__ = ["main"]
