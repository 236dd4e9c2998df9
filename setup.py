"""A shim for old tools: the metadata lives in pyproject.toml."""

from setuptools import setup

setup()
