"""From a user's files, tables and formulas to checked arrays."""
