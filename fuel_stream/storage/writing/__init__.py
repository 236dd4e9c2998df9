"""From items to blocks in a staging folder, and from there to a finished store."""
