"""Input files in buckets and on web servers."""
