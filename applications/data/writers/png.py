"""Writes PNG at any bit depth, which neither Pillow nor imagecodecs does with metadata."""

import struct
import zlib
from collections.abc import Iterator
from typing import IO

import imagecodecs
import numpy as np
from PIL import PngImagePlugin

from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.readers.pillow_formats import (
    MILLIMETERS_PER_INCH,
    ImageMetadata,
)
from keras_wiener_applications.data.readers.png import SIGNATURE
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers.pillow_formats import build_exif
from keras_wiener_applications.errors import UserError

_COLOR_TYPE_BY_CHANNEL_COUNT = {1: 0, 2: 4, 3: 2, 4: 6}
_HEADER_END = 33
_FIXED_POINT_SCALE = 100_000


def can_store_record(record: ImageRecord) -> bool:
    """Return whether PNG has the record's data type and number of channels."""
    return record.dtype in (np.uint8, np.uint16) and record.pixels.shape[-1] in (1, 3)


def write_png(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write one record. A palette image becomes RGB."""
    record = next(records)
    metadata = file.metadata or _infer_metadata(file.name, record)
    samples = metadata.encoding.encode_record(record)
    height, width, channel_count = samples.shape
    bit_depth = int(metadata.encoding.sample_range[1]).bit_length()
    if bit_depth < 8:  # Packed rows are filtered exactly like rows of 8-bit gray.
        bits = np.unpackbits(samples.astype(np.uint8), axis=-1)[..., -bit_depth:]
        samples = np.packbits(bits.reshape(height, -1), axis=-1)[..., None]
    encoded = imagecodecs.png_encode(samples[..., 0] if channel_count == 1 else samples)
    color_type = _COLOR_TYPE_BY_CHANNEL_COUNT[channel_count]
    header = struct.pack(">IIBB3x", width, height, bit_depth, color_type)
    stream.write(SIGNATURE)
    for kind, data in ((b"IHDR", header), *_build_chunks(metadata)):
        PngImagePlugin.putchunk(stream, kind, data)
    stream.write(encoded[_HEADER_END:])


def _infer_metadata(name: str, record: ImageRecord) -> ImageMetadata:
    channel_count = record.pixels.shape[-1]
    if not can_store_record(record):
        raise UserError(
            f"cannot write {name}: PNG holds 1 or 3 channels of uint8 or uint16, "
            f"got {channel_count} of {record.dtype}"
        )
    alpha_index = None if record.alpha is None else channel_count
    return ImageMetadata(PixelEncoding(record.dtype, alpha_index=alpha_index))


def _build_chunks(metadata: ImageMetadata) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and data of the chunks for color space, resolution and orientation."""
    info = metadata.info
    if "icc_profile" in info:
        yield b"iCCP", b"ICC Profile\0\0" + zlib.compress(info["icc_profile"])
    elif "srgb" in info:
        yield b"sRGB", bytes([info["srgb"]])
    for kind, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
        if key in info:
            yield kind, np.rint(np.multiply(info[key], _FIXED_POINT_SCALE)).astype(">u4").tobytes()
    if "dpi" in info:
        pixels_per_meter = (round(dpi * 1000 / MILLIMETERS_PER_INCH) for dpi in info["dpi"])
        yield b"pHYs", struct.pack(">IIB", *pixels_per_meter, 1)
    elif "aspect" in info:
        yield b"pHYs", struct.pack(">IIB", *info["aspect"], 0)
    if exif := build_exif(metadata.encoding):
        yield b"eXIf", exif.removeprefix(b"Exif\0\0")
