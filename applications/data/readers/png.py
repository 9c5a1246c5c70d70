"""Reads PNG at its stored bit depth."""

from collections.abc import Iterator

import imagecodecs

from keras_wiener_applications.data.readers import pillow_formats
from keras_wiener_applications.data.readers.request import ReadRequest, read_exactly
from keras_wiener_applications.data.record import ImageRecord

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GRAY, _PALETTE = 0, 3


def read_png(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield the image, or the first frame of an animation."""
    bit_depth, color_type = read_exactly(request.name, request.stream, 26)[24:]
    max_sample = None
    with pillow_formats.open_image(request) as image:
        is_opaque_gray = color_type == _GRAY and not image.has_transparency_data
        if bit_depth == 8 or color_type == _PALETTE or is_opaque_gray:
            samples = pillow_formats.decode_image(image)
            if is_opaque_gray and bit_depth in (2, 4):  # Pillow stretches these to 8 bits.
                max_sample = 2**bit_depth - 1
                samples = samples // (255 // max_sample)
        else:  # Pillow would drop the low byte, or mismatch the transparent color.
            request.stream.seek(0)
            samples = imagecodecs.png_decode(request.stream.read())
        record = pillow_formats.build_record(request, image, samples, max_sample)
    yield record
