"""Reads JPEG, BMP, GIF, WebP, AVIF and JPEG 2000, and holds what the PNG reader shares."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from keras_wiener_applications.data.readers.encoding import PixelEncoding, compute_max_sample
from keras_wiener_applications.data.readers.request import ReadRequest
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.errors import UserError

MILLIMETERS_PER_INCH = 25.4
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "AVIF", "JPEG2000", "PPM")
_JPEG2000_CODESTREAM_START = b"\xff\x4f\xff\x51"
_JPEG2000_PRECISION_OFFSET = 42


@dataclasses.dataclass(frozen=True)
class ImageMetadata:
    """The `SourceFile.metadata` of a format that holds one image.

    Attributes:
        encoding: How the samples are stored.
        info: The resolution and color space, under the keys of Pillow's `Image.info`.
    """

    encoding: PixelEncoding
    info: dict[str, Any] = dataclasses.field(default_factory=dict)


def read_image(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield the image, or the first frame of an animation."""
    with open_image(request) as image:
        if image.format == "JPEG2000" and image.mode not in ("CMYK", "P", "PA"):
            record = build_record(request, image, *_decode_jpeg2000(request))
        else:
            record = build_record(request, image, decode_image(image))
    yield record


def open_image(request: ReadRequest) -> Image.Image:
    """Parse the header and check the size, without decoding."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image = Image.open(request.stream, formats=_FORMATS)
        except Image.UnidentifiedImageError as error:
            raise UserError(f"cannot read {request.name}: it is not a valid image file") from error
    request.validate_image_size(image.height, image.width)
    return image


def decode_image(image: Image.Image) -> np.ndarray:
    """Return gray or RGB samples, followed by alpha if the image declares transparency."""
    if image.has_transparency_data:
        mode = "LA" if image.mode in ("1", "L", "LA") else "RGBA"
    else:
        mode = image.mode if image.mode in ("1", "L", "I;16", "F") else "RGB"
    return np.asarray(image if mode == image.mode else image.convert(mode))


def build_record(
    request: ReadRequest, image: Image.Image, samples: np.ndarray, max_sample: int | None = None
) -> ImageRecord:
    """Combine decoded samples, whose second or fourth channel is alpha, with their header."""
    samples = np.atleast_3d(samples)
    channel_count = samples.shape[-1]
    encoding = PixelEncoding(
        samples.dtype,
        max_sample=max_sample,
        alpha_index=channel_count - 1 if channel_count in (2, 4) else None,
        orientation=image.getexif().get(ExifTags.Base.Orientation, 1),
    )
    keys = ("dpi", "aspect", "gamma", "srgb", "chromaticity", "icc_profile")
    info = {key: image.info[key] for key in keys if image.info.get(key) is not None}
    if image.mode == "CMYK":  # The profile does not describe the RGB values.
        info.pop("icc_profile", None)
    if "dpi" in info:
        spacing = compute_spacing(info["dpi"], MILLIMETERS_PER_INCH)
    else:
        spacing = compute_spacing(info.get("aspect", (1, 1)))
    format_name = "jpeg" if image.format == "MPO" else str(image.format).lower()
    file = SourceFile(request.name, format_name, ImageMetadata(encoding, info))
    return encoding.decode_samples(request.name, samples, file, spacing)


def compute_spacing(resolution: tuple[float, float], unit: float = 1.0) -> tuple[float, float]:
    """Convert horizontal and vertical pixels per `unit` to the spacing of rows and columns."""
    horizontal, vertical = map(float, resolution)
    if 0 < horizontal < math.inf and 0 < vertical < math.inf:
        return unit / vertical, unit / horizontal
    return 1.0, 1.0


def _decode_jpeg2000(request: ReadRequest) -> tuple[np.ndarray, int | None]:
    """Return the samples and their maximum. Pillow would rescale them to 8 or 16 bits."""
    request.stream.seek(0)
    data = request.stream.read()
    precision = data[data.index(_JPEG2000_CODESTREAM_START) + _JPEG2000_PRECISION_OFFSET]
    samples = imagecodecs.jpeg2k_decode(data, planar=False)
    return samples, compute_max_sample(samples.dtype, (precision & 0x7F) + 1)
