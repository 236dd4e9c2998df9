"""What every layer shares: specs, labels, values and randomness. No streams, and no files."""
