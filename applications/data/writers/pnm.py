"""Writes binary PBM, PGM and PPM."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from keras_wiener_applications.data.record import ImageRecord, SourceFile


def write_pnm(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write one record with the maximum value of its source."""
    encoding = file.metadata.encoding
    samples = encoding.encode_record(next(records))
    height, width, channel_count = samples.shape
    if samples.dtype == bool:
        header, samples = f"P4\n{width} {height}\n", np.packbits(samples[..., 0], axis=1)
    else:
        header = (
            f"{'P5' if channel_count == 1 else 'P6'}\n{width} {height}\n{encoding.max_sample}\n"
        )
    stream.write(header.encode() + samples.tobytes())
