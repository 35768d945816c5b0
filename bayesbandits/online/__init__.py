"""Learning one model from a stream: its state, its history, and when it is refitted."""
