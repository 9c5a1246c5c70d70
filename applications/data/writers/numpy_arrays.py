"""Writes `.npy` and `.npz` files one image at a time."""

import itertools
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.readers.numpy_arrays import ArrayLayout
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers.frames import encode_frames


def write_npy(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write the array in its source's layout, or one record as `(height, width, channels)`."""
    if file.metadata is None:
        record = next(records)
        pixels = PixelEncoding(record.dtype).encode_record(record)
        # With three axes, more than four channels would be read back as a stack of images.
        np.save(stream, pixels[None] if pixels.shape[-1] > 4 else pixels)
    else:
        _write_array(stream, file.metadata, records)


def write_npz(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write the arrays of images, and copy the other members byte for byte."""
    layouts = file.metadata.layouts
    with (
        file.metadata.reopen() as source_stream,
        zipfile.ZipFile(source_stream) as source,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        for name in dict.fromkeys([*layouts, *source.namelist()]):
            member = zipfile.ZipInfo(name)
            member.compress_type = source.getinfo(name).compress_type
            with archive.open(member, "w", force_zip64=True) as output:
                if name in layouts:
                    _write_array(output, layouts[name], records)
                else:
                    with source.open(name) as original:
                        shutil.copyfileobj(original, output)


def _write_array(stream: IO[bytes], layout: ArrayLayout, records: Iterator[ImageRecord]) -> None:
    header = {
        "descr": npy.dtype_to_descr(layout.dtype),
        "fortran_order": layout.is_fortran_order,
        "shape": layout.shape,
    }
    npy.write_array_header_1_0(stream, header)
    image_count, *shape = layout.stack_shape
    encodings = itertools.repeat(PixelEncoding(layout.dtype), image_count)
    images = (
        np.moveaxis(samples, -1, 0) if layout.is_channels_first else samples.reshape(shape)
        for samples in encode_frames(records, encodings, layout.image_shape)
    )
    if layout.is_fortran_order:  # Each image is spread over the whole stream.
        with tempfile.TemporaryFile() as copy:
            stack = np.memmap(copy, layout.dtype, "w+", shape=layout.stack_shape, order="F")
            for index, image in enumerate(images):
                stack[index] = image
            stack.flush()
            copy.seek(0)
            shutil.copyfileobj(copy, stream)
    else:
        for image in images:
            stream.write(image.tobytes())
