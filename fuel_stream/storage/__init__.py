"""Arrays to bytes and back."""
