"""The machinery behind `Parallel`, `Prefetch` and parallel saves. Nothing here is public."""
