"""The forms that an approximate posterior takes, one a file."""
