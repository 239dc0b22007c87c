"""Compilation, threads, files and messages: what every other layer stands on."""
