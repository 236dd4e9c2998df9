"""Iteration schemes that also say what to read at once."""
