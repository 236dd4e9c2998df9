"""From the blocks of a finished store back to examples and batches."""
