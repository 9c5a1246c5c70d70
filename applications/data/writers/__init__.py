"""One writer per file format. Each is the inverse of its reader."""

from keras_wiener_applications.data.writers.dispatch import write_file

__all__ = ["write_file"]
