"""The lag grid of a filter. Internally zero lag is at index 0, in FFT order."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from keras_wiener import backend, validation
from keras_wiener.backend import DType, Size, Tensor, ops
from keras_wiener.spectral.layout import get_last_axes

DEFAULT_SCALE = 2.0
MAX_SCALE = 64.0


@functools.cache
def _list_fast_lengths() -> list[int]:
    """Return every int32 with no prime factor above 5, as in `next_fast_len(real=True)`."""
    products = (2**a * 3**b * 5**c for a in range(31) for b in range(20) for c in range(14))
    return sorted(product for product in products if product < 2**31)


def _scale_size(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return math.ceil(scale * size)
    return ops.cast(ops.ceil(ops.cast(size, "float64") * scale), "int32")


def _compute_fft_length(size: Size, scale: float) -> Size:
    if scale <= 1:
        return size
    min_length = _scale_size(size, scale) - 1
    if isinstance(size, int):
        return next(length for length in _list_fast_lengths() if length >= max(size, min_length))
    lengths = backend.convert_to_tensor(_list_fast_lengths())
    return ops.min(ops.where(lengths >= ops.maximum(size, min_length), lengths, 2**31 - 1))


def _get_min_size(first: Size, second: Size) -> Size:
    is_static = isinstance(first, int) and isinstance(second, int)
    return min(first, second) if is_static else ops.minimum(first, second)


def validate_lag_options(
    scale: float, max_lag: int | Sequence[int] | None
) -> tuple[float, tuple[int, ...] | None]:
    """Validate and return `scale` and `max_lag`, which set the filter's size."""
    return (
        validation.validate_float("scale", scale, positive=True, maximum=MAX_SCALE),
        None if max_lag is None else validation.validate_sizes("max_lag", max_lag, minimum=0),
    )


@dataclasses.dataclass(frozen=True)
class Lags:
    """A filter's FFT `lengths` on each axis, and the number of lags `kept` around zero."""

    lengths: tuple[Size, ...]
    kept: tuple[Size, ...]

    @classmethod
    def from_sizes(
        cls,
        sizes: Sequence[Size],
        scale: float = DEFAULT_SCALE,
        max_lag: Sequence[int] | None = None,
    ) -> Self:
        """Return the lags for signals of `sizes`. A scale of 1 or less makes them circular."""
        kept = lengths = tuple(_compute_fft_length(size, scale) for size in sizes)
        if scale < 1:
            kept = tuple(_scale_size(size, scale) for size in sizes)
        if max_lag is not None:
            max_lags = validation.broadcast_to_axes("max_lag", max_lag, len(sizes))
            kept = tuple(
                _get_min_size(n, 2 * lag + 1) for n, lag in zip(kept, max_lags, strict=True)
            )
        return cls(lengths, kept)

    @property
    def rank(self) -> int:
        return len(self.lengths)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.lengths)

    @property
    def is_truncated(self) -> bool:
        """Whether some lags may be dropped."""
        return self.kept != self.lengths if self.is_static else self.kept is not self.lengths

    def make_grid(self, dtype: DType) -> list[Tensor]:
        """Return each axis's kept lags in ascending order, shaped for broadcasting."""
        return [
            ops.reshape(
                ops.cast(ops.arange(kept, dtype="int32") - kept // 2, dtype),
                [-1 if other == axis else 1 for other in range(self.rank)],
            )
            for axis, kept in enumerate(self.kept)
        ]

    def center_zero_lag(self, filters: Tensor) -> Tensor:
        """Return the kept lags, with zero lag at `kept // 2`."""
        rolled = ops.roll(filters, [kept // 2 for kept in self.kept], get_last_axes(self.rank))
        return rolled[(..., *(slice(kept) for kept in self.kept))]

    def restore_fft_order(self, values: Tensor, xp: Any = ops) -> Tensor:
        """Invert `center_zero_lag` for one filter, with 0 at dropped lags. `xp` may be NumPy."""
        paddings = [
            [0, length - kept] for length, kept in zip(self.lengths, self.kept, strict=True)
        ]
        shifts = [-(kept // 2) for kept in self.kept]
        return xp.roll(xp.pad(values, paddings), shifts, get_last_axes(self.rank))

    def make_delta(self, dtype: DType) -> Tensor:
        """Return the identity filter."""
        paddings = [[0, length - 1] for length in self.lengths]
        return ops.pad(backend.convert_to_tensor(np.ones([1] * self.rank), dtype), paddings)
