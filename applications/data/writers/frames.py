"""Encodes the records of a file that holds several images."""

from collections.abc import Iterable, Iterator

import numpy as np

from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.record import ImageRecord


def encode_frames(
    records: Iterator[ImageRecord], encodings: Iterable[PixelEncoding], shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Take one record for each of `encodings`, and yield its samples.

    Raises:
        ValueError: If `records` ends early, or the samples do not have `shape`.
    """
    for encoding in encodings:
        record = next(records, None)
        if record is None:
            raise ValueError("got fewer records than the file holds")
        samples = encoding.encode_record(record)
        if samples.shape != shape:
            raise ValueError(f"{record.name} has shape {samples.shape}; expected {shape}")
        yield samples
