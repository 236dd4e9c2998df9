"""Watch the user's code as it runs: what it remembers, draws and reads."""
