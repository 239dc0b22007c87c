"""A fitted posterior and all that is computed from it."""
