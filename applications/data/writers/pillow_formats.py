"""Writes JPEG, BMP, GIF, WebP, AVIF and JPEG 2000."""

from collections.abc import Iterator
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.record import ImageRecord, SourceFile

SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "jpeg": {"quality": 98, "subsampling": "4:4:4"},
    "avif": {"quality": 98, "subsampling": "4:4:4"},
    "webp": {"lossless": True, "exact": True},
    "gif": {"optimize": False},
    "bmp": {},
    "ppm": {},
}
_GIF_PALETTE_SIZE = 256


def build_exif(encoding: PixelEncoding) -> bytes:
    """Return an EXIF block with the orientation, or no bytes for an upright image."""
    if encoding.orientation not in range(2, 9):
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = encoding.orientation
    return exif.tobytes()


def write_image(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write one record with the resolution, color profile and orientation of its source."""
    encoding, info = file.metadata.encoding, file.metadata.info
    samples = encoding.encode_record(next(records))
    if file.format == "bmp" and encoding.alpha_index is not None:
        # Pillow writes no channel masks, without which the fourth byte is not alpha.
        pixels_per_meter = round(info.get("dpi", (96,))[0] / 0.0254)
        stream.write(imagecodecs.bmp_encode(samples, ppm=pixels_per_meter))
        return
    if file.format == "gif" and samples.shape[-1] > 1:
        image = _quantize_colors(samples)
    else:
        image = Image.fromarray(samples[..., 0] if samples.shape[-1] == 1 else samples)
    options = {key: info[key] for key in ("dpi", "icc_profile") if key in info}
    image.save(
        stream, file.format, exif=build_exif(encoding), **options, **SAVE_OPTIONS[file.format]
    )


def write_jpeg2000(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write one record losslessly, at the bit depth of its source."""
    encoding = file.metadata.encoding
    samples = encoding.encode_record(next(records))
    low, high = encoding.sample_range
    encoded = imagecodecs.jpeg2k_encode(
        samples,
        codecformat="jp2",
        planar=False,
        reversible=True,
        bitspersample=int(high - low).bit_length(),
        iccprofile=file.metadata.info.get("icc_profile"),
    )
    stream.write(encoded)


def _quantize_colors(samples: np.ndarray) -> Image.Image:
    """Return a palette image, which is exact if the palette can hold every color."""
    has_alpha = samples.shape[-1] in (2, 4)
    max_color_count = _GIF_PALETTE_SIZE - has_alpha
    rgb = np.asarray(Image.fromarray(samples).convert("RGB"))
    is_opaque = samples[..., -1] >= 128 if has_alpha else np.ones(samples.shape[:2], bool)
    palette, opaque_indices = np.unique(rgb[is_opaque], axis=0, return_inverse=True)
    if len(palette) > max_color_count:
        column = Image.fromarray(rgb[is_opaque][:, None]).quantize(max_color_count)
        palette = np.array(column.getpalette(), np.uint8).reshape(-1, 3)
        opaque_indices = np.asarray(column)
    if has_alpha:
        palette = np.vstack([palette, rgb[~is_opaque].max(axis=0, initial=0)])
    indices = np.full(is_opaque.shape, len(palette) - 1, np.uint8)
    indices[is_opaque] = opaque_indices.ravel()
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    if has_alpha:
        image.info["transparency"] = len(palette) - 1
    return image
