"""An agent as a file, and back."""
