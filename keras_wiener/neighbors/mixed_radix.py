"""Factors an inverse real DFT into short transforms, one per mixed-radix digit of the frequency."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

# Costs are in multiply-adds per lag. Above the two limits, an FFT is faster on a CPU.
_STAGE_COST, _PARITY_COST = 35, 10
# AVX-512 doubles the speed of matrix products, but not of TensorFlow's FFTs.
_MAX_COST = 400 if __cpu_features__.get("AVX512F") else 170
_MAX_LAG_COUNT = 20_000
_MIN_RADIX, _MAX_STAGE_COUNT = 4, 4

type Stages = tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True)
class MixedRadixPlan:
    """A Cooley-Tukey factorization. The radices of an axis multiply to its length.

    Attributes:
        lengths: The transform length of each axis.
        stages: The axis and radix of each digit, outermost first. On its axis, an outer digit is a
            low-order digit of the frequency and a high-order digit of the lag. The first stage is
            on the last axis and keeps only its lower half, because the signal is real.
        parity_count: 2 adds the parity of the frequency on axis 0 as the outermost digit, and 1
            does not. That digit needs no transform: a shift by half the length only flips the
            sign of the odd frequencies.
    """

    lengths: tuple[int, ...]
    stages: Stages
    parity_count: int

    def estimate_cost(self, channel_count: int) -> int:
        """Return the multiply-adds per lag, including the cost of each pass over memory."""
        last, *middle, first = (radix for _, radix in self.stages)
        product_cost = last + 2 * sum(middle) + 2 * channel_count * first
        return (
            product_cost + _STAGE_COST * len(self.stages) + _PARITY_COST * (self.parity_count - 1)
        )

    def compute_bins(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `find_half_spectrum_bins` of all frequencies, `(outer digits, inner digit)`."""
        return find_half_spectrum_bins(self._compute_frequencies(len(self.stages)), self.lengths)

    def compute_stage_matrices(self) -> Iterator[np.ndarray]:
        """Yield the DFT matrices of each stage, `(outer digits, lag digit, frequency digit)`."""
        for stage, (axis, radix, stride) in enumerate(self._list_digits()[1:], 1):
            cycles = self._compute_frequencies(stage)[:, None, :, axis] / (stride * radix)
            matrices = np.exp(2j * np.pi * cycles * np.arange(radix)[:, None])
            # In the first stage, a frequency also accounts for its omitted conjugate.
            yield matrices if stage > 1 else matrices * np.where(2 * cycles % 1 == 0, 1, 2)

    def compute_lags(self) -> np.ndarray:
        """Return the lags in output order, `(lags, rank)`."""
        axes, radices, strides = map(np.array, zip(*self._list_digits(), strict=True))
        lag_strides = np.array(self.lengths)[axes] // (radices * strides)
        return self._enumerate_coordinates(axes, radices, lag_strides)

    def _list_digits(self) -> list[tuple[int, int, int]]:
        """Return the axis, radix and frequency stride of the parity digit and of each stage."""
        digits = [(0, self.parity_count), *self.stages]
        return [
            (axis, radix, math.prod(r for outer_axis, r in digits[:index] if outer_axis == axis))
            for index, (axis, radix) in enumerate(digits)
        ]

    def _compute_frequencies(self, stage_count: int) -> np.ndarray:
        """Return the frequencies that the first stages span, `(outer digits, last digit, rank)`."""
        digits = self._list_digits()[: stage_count + 1]
        axes, sizes, strides = map(np.array, zip(*digits, strict=True))
        sizes[1] = sizes[1] // 2 + 1
        frequencies = self._enumerate_coordinates(axes, sizes, strides)
        return frequencies.reshape(-1, sizes[-1], len(self.lengths))

    def _enumerate_coordinates(
        self, axes: np.ndarray, sizes: np.ndarray, strides: np.ndarray
    ) -> np.ndarray:
        steps = np.eye(len(self.lengths), dtype=int)[axes] * strides[:, None]
        return np.indices(tuple(sizes)).reshape(len(sizes), -1).T @ steps


def find_half_spectrum_bins(
    frequencies: np.ndarray, lengths: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frequency's index in a flat half spectrum, and whether it is conjugated there.

    `frequencies` has shape `(..., rank)`, with values from 0 to the length of each axis.
    """
    is_conjugated = 2 * frequencies[..., -1] > lengths[-1]
    stored = np.where(is_conjugated[..., None], -frequencies % lengths, frequencies)
    half_shape = (*lengths[:-1], lengths[-1] // 2 + 1)
    bins = np.ravel_multi_index(tuple(np.moveaxis(stored, -1, 0)), half_shape)
    return np.asarray(bins), is_conjugated


def select_plan(lengths: Sequence[int], channel_count: int) -> MixedRadixPlan | None:
    """Return the plan of lowest cost, or None if an FFT is faster."""
    if math.prod(lengths) > _MAX_LAG_COUNT:
        return None
    supports_parity = len(lengths) > 1 and lengths[0] % 2 == 0
    plans = [
        MixedRadixPlan(tuple(lengths), stages, parity_count)
        for parity_count in range(1, 2 + supports_parity)
        for stages in _enumerate_stages([lengths[0] // parity_count, *lengths[1:]])
        if len(stages) > 1
    ]
    estimate_cost = functools.partial(MixedRadixPlan.estimate_cost, channel_count=channel_count)
    best_plan = min(plans, key=estimate_cost, default=None)
    return best_plan if best_plan and estimate_cost(best_plan) <= _MAX_COST else None


def _enumerate_stages(lengths: list[int], max_count: int = _MAX_STAGE_COUNT) -> Iterator[Stages]:
    """Yield every factorization of `lengths`, from the last axis to the first."""
    *leading, length = lengths
    for radix in range(_MIN_RADIX, min(length, _MAX_COST) + 1):
        if max_count and length % radix == 0:
            remaining = leading if radix == length else [*leading, length // radix]
            for stages in _enumerate_stages(remaining, max_count - 1) if remaining else [()]:
                yield (len(leading), radix), *stages
