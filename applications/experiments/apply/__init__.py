"""Applies a finished run to new files."""
