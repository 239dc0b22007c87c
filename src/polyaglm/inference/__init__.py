"""Samplers and variational approximations."""
