"""One agent, written once for each server. `script` says what it does."""
