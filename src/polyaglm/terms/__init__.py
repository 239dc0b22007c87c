"""A file for each kind of term, and the encoders that turn a user's data into their columns."""
