"""A store that is a folder of ordinary stores and an index. docs/format.md is the reference."""
