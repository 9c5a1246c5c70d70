"""Writes TIFF one plane at a time, with the layout and the tags of its source."""

import itertools
import math
from collections.abc import Iterator
from typing import IO

import numpy as np
import tifffile

from keras_wiener_applications.data.readers.tiff import PlaneGroup, TiffMetadata
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers.frames import encode_frames

# Classic TIFF has 32-bit offsets; the margin is for its directories.
_MAX_CLASSIC_BYTES = 2**32 - 2**28


def write_tiff(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write every plane. A compressed source gives Deflate, and overviews are left out."""
    metadata: TiffMetadata = file.metadata
    # A stack with a single directory needs no offset beyond its first plane.
    byte_count = sum(
        group.plane_count * math.prod(group.shape) * group.encoding.dtype.itemsize
        for group in metadata.groups
        if not group.options["truncate"]
    )
    is_bigtiff = metadata.is_bigtiff or byte_count > _MAX_CLASSIC_BYTES
    with tifffile.TiffWriter(
        stream, bigtiff=is_bigtiff, byteorder=metadata.byte_order, kind="shaped"
    ) as writer:
        for group in metadata.groups:
            _write_group(writer, group, records)


def _write_group(
    writer: tifffile.TiffWriter, group: PlaneGroup, records: Iterator[ImageRecord]
) -> None:
    encodings = itertools.repeat(group.encoding, group.plane_count)
    planes = encode_frames(records, encodings, group.shape)
    height, width, channel_count = group.shape
    shape: tuple[int, ...] = group.shape
    if channel_count == 1:
        planes, shape = (plane[..., 0] for plane in planes), (height, width)
    elif group.options["planarconfig"] == tifffile.PLANARCONFIG.SEPARATE:
        planes, shape = (np.moveaxis(p, -1, 0) for p in planes), (channel_count, height, width)
    writer.write(
        planes,
        shape=(group.plane_count, *shape),
        dtype=group.encoding.dtype,
        metadata=None,
        **group.options,
    )
