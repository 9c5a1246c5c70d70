"""Tomographic projectors and filtered back-projection."""
