"""A dataset as parts, each of which is one input file's examples or one row of a table."""
