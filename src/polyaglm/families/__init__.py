"""A file for each likelihood. docs/architecture.md shows how to add one."""
