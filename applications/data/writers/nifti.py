"""Writes NIfTI one volume at a time, under the header of its source."""

import contextlib
import gzip
import itertools
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from keras_wiener_applications.data.readers.nifti import NiftiMetadata, get_volume_shape
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers.frames import encode_frames

# nibabel's default. Higher levels are several times slower and gain little on noisy data.
_GZIP_LEVEL = 1


def write_nifti(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write every volume, or a file of one slice if only the middle slice was read."""
    metadata: NiftiMetadata = file.metadata
    header = metadata.header.copy()
    if metadata.slice_index is not None:
        _crop_header(header, metadata.axes[0], metadata.steps[0], metadata.slice_index)
    shape = get_volume_shape(header)
    buffer = bytearray(math.prod(shape) * header.get_data_dtype().itemsize)
    slices = metadata.as_slices(buffer, shape)
    with contextlib.ExitStack() as stack:
        output: Any = stream
        if file.name.lower().endswith(".gz"):
            output = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0))
        header.set_data_offset(0)  # `write_to` then places the data right after the extensions.
        header.write_to(output)
        output.write(bytes(header.get_data_offset() - output.tell()))
        for _ in range(math.prod(header.get_data_shape()[3:])):
            encodings = itertools.repeat(metadata.encoding, len(slices))
            for index, samples in enumerate(encode_frames(records, encodings, slices.shape[1:])):
                slices[index] = samples
            output.write(buffer)


def _crop_header(header: Any, axis: int, step: int, slice_index: int) -> None:
    """Reduce the header to one slice of the first volume, at that slice's position."""
    shape = list(get_volume_shape(header))
    translation = np.eye(4)
    translation[axis, 3] = range(shape[axis])[::step][slice_index]
    shape[axis] = 1
    if len(header.get_data_shape()) > 2:
        header.set_data_shape(shape)
    if header["sform_code"]:
        header.set_sform(header.get_sform() @ translation, int(header["sform_code"]))
    if header["qform_code"]:
        header.set_qform(header.get_qform() @ translation, int(header["qform_code"]))
