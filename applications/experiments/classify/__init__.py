"""Nearest-neighbor classification of shifted and distorted images."""
