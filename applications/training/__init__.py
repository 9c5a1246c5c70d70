"""Resumable training on one or more devices and workers."""
