"""The invertible map between the samples that a file stores and an `ImageRecord`."""

import dataclasses
import functools

import numpy as np

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.record import ImageRecord, SourceFile

# EXIF and TIFF orientation: whether to transpose, then the steps along rows and columns.
_ORIENTATIONS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
# float32 resolves this many quantization steps with a margin of two bits.
_MAX_FLOAT32_STEPS = 2**22


@dataclasses.dataclass(frozen=True, eq=False)
class PixelEncoding:
    """How a file stores one image. Readers call `decode_samples`, and writers its inverse.

    Attributes:
        dtype: The type of the samples.
        max_sample: The largest integer sample, if the file uses fewer bits than `dtype` has.
        is_max_white: Whether the format defines `max_sample` as white, even beyond 8 bits.
        is_inverted: Whether higher samples are darker.
        slope: The factor from samples, after inversion, to the file's units.
        intercept: The offset that is added after `slope`.
        lookup_table: The value of every sample from the lowest up, in place of the linear map.
        padding: The sample that marks padding, and the other end of the range of such samples.
        alpha_index: The channel that holds opacity.
        is_premultiplied: Whether the other channels are stored multiplied by opacity.
        orientation: The EXIF orientation, 1 to 8. Any other value counts as 1.
    """

    dtype: np.dtype
    _: dataclasses.KW_ONLY
    max_sample: int | None = None
    is_max_white: bool = False
    is_inverted: bool = False
    slope: float = 1.0
    intercept: float = 0.0
    lookup_table: np.ndarray | None = None
    padding: tuple[float, float] | None = None
    alpha_index: int | None = None
    is_premultiplied: bool = False
    orientation: int = 1

    @functools.cached_property
    def sample_range(self) -> tuple[float, float]:
        """The lowest and highest sample that the file can store."""
        if self.dtype.kind == "f":
            return float(np.finfo(self.dtype).min), float(np.finfo(self.dtype).max)
        high = self.max_sample or (1 if self.dtype.kind == "b" else np.iinfo(self.dtype).max)
        return (-high - 1 if self.dtype.kind == "i" else 0), high

    @functools.cached_property
    def nominal_range(self) -> tuple[float, float] | None:
        """The values of black and white, where the format fixes them."""
        is_fixed = self.is_max_white or self.dtype in (np.uint8, np.bool_)
        if is_fixed and not self._is_rescaled and self.lookup_table is None:
            return 0.0, float(self.sample_range[1])
        return None

    @property
    def _is_rescaled(self) -> bool:
        return self.slope != 1 or self.intercept != 0

    @property
    def _opaque_sample(self) -> float:
        return 1.0 if self.dtype.kind == "f" else self.sample_range[1]

    @functools.cached_property
    def _pixel_dtype(self) -> np.dtype:
        """The narrowest floating-point type from which every sample can be recovered."""
        if self._is_rescaled or self.is_premultiplied:
            step_count = self.sample_range[1] + abs(self.intercept / self.slope)
            if self.dtype.kind == "f" or step_count > _MAX_FLOAT32_STEPS:
                return np.dtype(np.float64)
        return np.promote_types(self.dtype, np.float32)

    def decode_samples(
        self,
        name: str,
        samples: np.ndarray,
        file: SourceFile | None,
        spacing: tuple[float, float] = (1.0, 1.0),
    ) -> ImageRecord:
        """Return the upright record for stored samples.

        Args:
            name: The record's name.
            samples: `(height, width)` or `(height, width, channels)`, as stored.
            file: The file that holds them.
            spacing: The distance between stored rows and between stored columns.

        Raises:
            UserError: If a sample outside the padding is NaN or infinite.
        """
        samples = np.atleast_3d(samples)
        if self.orientation != 1:
            is_transposed, row_step, column_step = self._get_orientation_steps()
            if is_transposed:
                samples, spacing = samples.swapaxes(0, 1), spacing[::-1]
            samples = samples[::row_step, ::column_step]
        alpha = None
        if self.alpha_index is not None:
            alpha = samples[..., [self.alpha_index]].astype(self._pixel_dtype) / self._opaque_sample
            samples = np.delete(samples, self.alpha_index, axis=-1)
            limits.validate_finite(name, alpha)
            alpha = alpha.clip(0, 1)
        valid_mask = self._find_valid_pixels(samples)
        if self.dtype.kind == "f":
            valid_samples = samples if valid_mask is None else samples[valid_mask]
            limits.validate_finite(name, valid_samples)
            if valid_mask is not None:
                lowest = valid_samples.min() if valid_samples.size else 0
                samples = np.where(np.isfinite(samples), samples, lowest)
        pixels = self._convert_to_units(samples)
        if alpha is not None and self.is_premultiplied:
            pixels /= np.where(alpha > 0, alpha, 1)
        return ImageRecord(
            name=name,
            pixels=pixels,
            dtype=self.dtype,
            nominal_range=self.nominal_range,
            valid_mask=valid_mask,
            alpha=alpha,
            spacing=spacing,
            file=file,
        )

    def encode_record(self, record: ImageRecord) -> np.ndarray:
        """Return the `(height, width, channels)` samples to store, rounded and saturated.

        Raises:
            UserError: If a valid pixel is NaN or infinite.
        """
        values = record.pixels.astype(np.promote_types(record.pixels.dtype, np.float64))
        is_valid = record.valid_mask
        limits.validate_finite(record.name, values if is_valid is None else values[is_valid])
        if is_valid is not None:
            np.nan_to_num(values, copy=False)
        alpha = np.ones_like(values[..., :1]) if record.alpha is None else record.alpha
        if self.is_premultiplied:
            values *= np.where(alpha > 0, alpha, 1)
        samples = self._restore_padding(self._convert_to_samples(values), is_valid)
        if self.alpha_index is not None:
            opacity = self._quantize_values(alpha[..., 0].astype(np.float64) * self._opaque_sample)
            samples = np.insert(samples, self.alpha_index, opacity, axis=-1)
        is_transposed, row_step, column_step = self._get_orientation_steps()
        samples = samples[::row_step, ::column_step]
        return np.ascontiguousarray(samples.swapaxes(0, 1) if is_transposed else samples)

    def _get_orientation_steps(self) -> tuple[bool, int, int]:
        return _ORIENTATIONS.get(self.orientation, _ORIENTATIONS[1])

    def _invert_values(self, values: np.ndarray) -> np.ndarray:
        return sum(self.sample_range) - values if self.is_inverted else values

    def _convert_to_units(self, samples: np.ndarray) -> np.ndarray:
        values = self._invert_values(samples.astype(self._pixel_dtype, order="C"))
        if self.lookup_table is not None:
            values = self.lookup_table[(values - self.sample_range[0]).astype(np.intp)]
        elif self._is_rescaled:
            values = values.astype(np.float64) * self.slope + self.intercept
        return values.astype(self._pixel_dtype, copy=False)

    def _convert_to_samples(self, values: np.ndarray) -> np.ndarray:
        if self.lookup_table is not None:
            entries, indices = np.unique(self.lookup_table.astype(float), return_index=True)
            nearest = np.searchsorted((entries[1:] + entries[:-1]) / 2, values)
            values = indices[nearest].astype(float) + self.sample_range[0]
        elif self._is_rescaled:
            values = (values - self.intercept) / self.slope
        return self._quantize_values(self._invert_values(values))

    def _quantize_values(self, values: np.ndarray) -> np.ndarray:
        low, high = self.sample_range
        if self.dtype.kind == "f":
            return values.clip(low, high).astype(self.dtype)
        # The maximum of a 64-bit integer rounds up in float64, and would overflow in the cast.
        is_saturated = values >= high
        samples = np.where(is_saturated, 0, np.rint(values).clip(low, None)).astype(self.dtype)
        samples[is_saturated] = high
        return samples

    def _find_valid_pixels(self, samples: np.ndarray) -> np.ndarray | None:
        if self.padding is None:
            return None
        if np.isnan(self.padding[0]):
            is_padding = np.isnan(samples).any(axis=-1)
        else:
            is_padding = ((samples >= min(self.padding)) & (samples <= max(self.padding))).all(-1)
        return ~is_padding if is_padding.any() else None

    def _restore_padding(self, samples: np.ndarray, valid_mask: np.ndarray | None) -> np.ndarray:
        """Make the samples mark as padding exactly the pixels outside `valid_mask`."""
        if self.padding is None:
            return samples
        all_valid = np.ones(samples.shape[:2], bool)
        expected = all_valid if valid_mask is None else valid_mask
        actual = self._find_valid_pixels(samples)
        actual = all_valid if actual is None else actual
        if (is_unmarked := actual & ~expected).any():
            samples[is_unmarked] = self.padding[0]
        if (is_colliding := expected & ~actual).any():
            samples[is_colliding] = self._find_sample_beside_padding(self.padding)
        return samples

    def _find_sample_beside_padding(self, padding: tuple[float, float]) -> float:
        """Return the sample adjacent to the padding range, on the side with more samples."""
        low, high = self.sample_range
        edge, step = (max(padding), 1) if sum(padding) <= low + high else (min(padding), -1)
        if self.dtype.kind == "f":
            return np.nextafter(self.dtype.type(edge), self.dtype.type(step * np.inf))
        return edge + step


def compute_max_sample(dtype: np.dtype, bit_count: int) -> int | None:
    """Return the largest integer of `bit_count` bits, or None for a floating-point `dtype`."""
    if dtype.kind == "f":
        return None
    return 2 ** (min(bit_count, 8 * dtype.itemsize) - (dtype.kind == "i")) - 1


def reduce_palette_depth(colors: np.ndarray, max_entry: int) -> np.ndarray:
    """Return 8-bit colors. A 16-bit palette has them in its high byte, unless that is unused."""
    return (colors >> 8 if max_entry > 255 else colors).astype(np.uint8)
