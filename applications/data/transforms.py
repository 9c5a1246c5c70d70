"""Changes of size and channel count on `(height, width, channels)` arrays. NaN marks padding."""

import dataclasses

import numpy as np
from PIL import Image

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError

_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)
# In Hounsfield units, CT padding lies far below air, which is the least physical value.
_MAX_CT_PADDING, _AIR_RANGE, _MIN_PADDING_FRACTION = -1500, (-1200, -900), 0.01


def detect_padding(record: ImageRecord) -> ImageRecord:
    """Mask the area outside a CT field of view where the file does not declare it."""
    lowest = record.pixels.min()
    if record.valid_mask is not None or record.pixels.shape[-1] > 1 or lowest > _MAX_CT_PADDING:
        return record
    valid_mask = record.pixels[..., 0] > lowest
    next_lowest = record.pixels[valid_mask].min(initial=np.inf)
    is_padded = 1 - valid_mask.mean() >= _MIN_PADDING_FRACTION
    if is_padded and _AIR_RANGE[0] <= next_lowest <= _AIR_RANGE[1]:
        return dataclasses.replace(record, valid_mask=valid_mask)
    return record


def flatten_record(record: ImageRecord) -> np.ndarray:
    """Return the pixels as a viewer shows them: over white, with NaN on padding.

    RGB whose channels are all equal becomes one gray channel.
    """
    pixels = record.pixels
    if record.valid_mask is not None:
        pixels = np.where(record.valid_mask[..., None], pixels, np.nan)
    if record.alpha is not None:
        white = record.nominal_range[1] if record.nominal_range else float(np.nanmax(pixels))
        pixels = pixels * record.alpha + white * (1 - record.alpha)
    is_gray = pixels.shape[-1] == 3 and not (np.abs(np.diff(pixels)) > 0).any()
    return pixels[..., :1] if is_gray else pixels


def resample_to_square_pixels(record: ImageRecord) -> np.ndarray:
    """Return `flatten_record`'s pixels, enlarged along the axis of coarser spacing."""
    pixels, spacing = flatten_record(record), np.array(record.spacing)
    height, width = np.round(pixels.shape[:2] * spacing / spacing.min()).astype(int).tolist()
    if height * width > limits.MAX_PIXELS:
        raise UserError(
            f"{record.name} has a pixel spacing of {record.spacing}, which is too uneven"
        )
    return resize_image(pixels, height, width)


def resize_image(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample with an antialiased bilinear filter."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.dtype == np.float64:  # Pillow computes in float32, which loses large offsets.
        low, span = np.nanmin(pixels), np.nanmax(pixels) - np.nanmin(pixels) or 1.0
        normalized = ((pixels - low) / span).astype(np.float32)
        return resize_image(normalized, height, width) * span + low
    planes = [
        Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR)
        for plane in np.moveaxis(pixels, -1, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=-1)


def crop_center(pixels: np.ndarray, size: int) -> np.ndarray:
    """Keep at most `size` central pixels of each axis."""
    top, left = (max(length - size, 0) // 2 for length in pixels.shape[:2])
    return pixels[top : top + size, left : left + size]


def fit_square(pixels: np.ndarray, size: int) -> np.ndarray:
    """Crop the largest central square and resize it to `size`."""
    return resize_image(crop_center(pixels, min(pixels.shape[:2])), size, size)


def can_convert_channels(source_count: int, target_count: int) -> bool:
    return source_count == target_count or {source_count, target_count} == {1, 3}


def convert_channels(pixels: np.ndarray, channel_count: int) -> np.ndarray:
    """Repeat gray as RGB, or reduce RGB to its luma."""
    if not can_convert_channels(pixels.shape[-1], channel_count):
        raise UserError(f"cannot convert {pixels.shape[-1]} channels to {channel_count}")
    if pixels.shape[-1] == channel_count:
        return pixels
    return np.repeat(pixels, 3, axis=-1) if channel_count == 3 else pixels @ _LUMA_WEIGHTS


def fill_padding(pixels: np.ndarray) -> np.ndarray:
    """Replace NaN by the lowest valid value."""
    is_padding = np.isnan(pixels)
    if not is_padding.any():
        return pixels
    return np.where(is_padding, 0 if is_padding.all() else np.nanmin(pixels), pixels)
