"""Tensor layout, real FFTs and lag weightings, shared by all feature packages."""
