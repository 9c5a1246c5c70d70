"""Reads PBM, PGM and PPM. Pillow would rescale the samples and reduce 16-bit color to 8 bits."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.readers.pillow_formats import ImageMetadata
from keras_wiener_applications.data.readers.request import ReadRequest, read_exactly
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.errors import UserError

SIGNATURES = (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6")
_MAX_SAMPLE = 65535
_MAX_TOKEN_LENGTH = 10
_COMMENT = re.compile(rb"#[^\r\n]*")


def read_pnm(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield the first image of a plain or binary file."""
    name, stream = request.name, request.stream
    signature = stream.read(2)
    is_bitmap = signature in (b"P1", b"P4")
    width, height = _read_integer(stream), _read_integer(stream)
    max_sample = 1 if is_bitmap else _read_integer(stream)
    channel_count = 3 if signature in (b"P3", b"P6") else 1
    request.validate_image_size(height, width, channel_count)
    if not 0 < max_sample <= _MAX_SAMPLE:
        raise UserError(f"{name} has the maximum value {max_sample}; expected 1 to {_MAX_SAMPLE}")
    dtype = np.dtype(bool if is_bitmap else "u1" if max_sample < 256 else ">u2")
    sample_count = height * width * channel_count
    samples: np.ndarray
    if signature == b"P4":
        packed = np.frombuffer(read_exactly(name, stream, height * -(-width // 8)), np.uint8)
        samples = np.unpackbits(packed.reshape(height, -1), axis=1, count=width)
    elif signature in (b"P5", b"P6"):
        samples = np.frombuffer(read_exactly(name, stream, sample_count * dtype.itemsize), dtype)
    else:
        text = _COMMENT.sub(b"", stream.read())
        if is_bitmap:  # Its digits need no separator.
            text = text.replace(b"0", b"0 ").replace(b"1", b"1 ")
        samples = np.fromstring(text, np.int32, sep=" ")[:sample_count]
    if samples.size < sample_count or samples.min() < 0 or samples.max() > max_sample:
        raise UserError(f"{name} does not hold {sample_count:,} values from 0 to {max_sample}")
    # Programs declare 65535 for any 16-bit array, so that value says nothing about white.
    encoding = PixelEncoding(
        dtype, max_sample=max_sample, is_max_white=max_sample < _MAX_SAMPLE, is_inverted=is_bitmap
    )
    file = SourceFile(name, "pnm", ImageMetadata(encoding))
    yield encoding.decode_samples(name, samples.reshape(height, width, channel_count), file)


def _read_integer(stream: IO[bytes]) -> int:
    """Read one number of the header, and the whitespace character after it."""
    token = b""
    while len(token) <= _MAX_TOKEN_LENGTH and (character := stream.read(1)):
        if character == b"#":
            while stream.read(1) not in b"\r\n":
                pass
        elif not character.isspace():
            token += character
        elif token:
            break
    if not token.isdigit():
        raise ValueError(f"expected a number in the PNM header, got {token!r}")
    return int(token)
