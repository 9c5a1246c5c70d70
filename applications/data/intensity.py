"""The intensity model: the data range of scores, and the invertible scaling of network inputs."""

import dataclasses
import enum
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError

# An outlier lies beyond an image's 0.1% tails by more than half the span between them.
_TAIL_FRACTION, _OUTLIER_MARGIN = 1e-3, 0.5
# Values count as using a conventional range, such as 12 bits, if they span this fraction of it.
_MIN_FILLED_FRACTION = 0.25
_INTEGER_WHITE_LEVELS = tuple(2.0**bits - 1 for bits in (8, 10, 12, 14, 16))
# Two sets of values within this factor of each other are in the same units.
_SAME_UNITS_FACTOR = 3.0
# Converted units must reproduce the reference's mean within this factor.
_CONVERSION_TOLERANCE = 1.2


class ScalingRule(enum.StrEnum):
    """How a stored run scales its network's inputs."""

    DATA_SET = "data_set"
    """One affine map for all images."""
    MEASURED_EXTREMES = "measured_extremes"
    """Imputation: each image's measured extremes become 0 and 1."""
    MEASURED_QUARTILES = "measured_quartiles"
    """The same within the paper's limits, beyond which values are clipped."""
    FILE_TYPE = "file_type"
    """Format version 1: each file by its data type or extremes."""


@dataclasses.dataclass(frozen=True)
class IntensityRange:
    """The affine map that takes `low` to 0 and `high` to 1. It never clips."""

    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low or 1.0

    def normalize_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.low) / self.span

    def restore_values(self, values: np.ndarray) -> np.ndarray:
        return values * self.span + self.low

    def extend_to(self, low: float, high: float) -> IntensityRange:
        return IntensityRange(min(self.low, low), max(self.high, high))


@dataclasses.dataclass(frozen=True)
class IntensityStatistics:
    """A summary of the valid values of one or more images in the same units.

    Attributes:
        robust_minimum: Like `robust_maximum`, an extreme without each image's isolated outliers.
        nominal_range: Black and white, where the file format fixes them.
    """

    minimum: float = math.inf
    maximum: float = -math.inf
    robust_minimum: float = math.inf
    robust_maximum: float = -math.inf
    absolute_sum: float = 0.0
    count: int = 0
    is_integer: bool = True
    nominal_range: tuple[float, float] | None = None

    @classmethod
    def from_record(cls, record: ImageRecord) -> Self:
        pixels, mask = record.pixels, record.valid_mask
        values = (pixels if mask is None else pixels[mask]).ravel()
        if not values.size:
            return cls(nominal_range=record.nominal_range)
        extremes = float(values.min()), float(values.max())
        is_nominal = record.nominal_range is not None
        return cls(
            *extremes,
            *(extremes if is_nominal else _compute_robust_extremes(values)),
            absolute_sum=float(np.abs(values).sum(dtype=np.float64)),
            count=values.size,
            is_integer=is_nominal or bool((values == np.round(values)).all()),
            nominal_range=record.nominal_range,
        )

    def __or__(self, other: IntensityStatistics) -> IntensityStatistics:
        if not self.count:
            return other
        return IntensityStatistics(
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            min(self.robust_minimum, other.robust_minimum),
            max(self.robust_maximum, other.robust_maximum),
            self.absolute_sum + other.absolute_sum,
            self.count + other.count,
            self.is_integer and other.is_integer,
            self.nominal_range if self.nominal_range == other.nominal_range else None,
        )

    def __mul__(self, gain: float) -> IntensityStatistics:
        names = "minimum", "maximum", "robust_minimum", "robust_maximum", "absolute_sum"
        changes: dict[str, Any] = {name: gain * getattr(self, name) for name in names}
        return dataclasses.replace(self, **changes)

    @property
    def robust_range(self) -> IntensityRange:
        if self.robust_minimum < self.robust_maximum:
            return IntensityRange(self.robust_minimum, self.robust_maximum)
        return IntensityRange(self.minimum, self.maximum) if self.count else IntensityRange(0, 1)

    @property
    def peak(self) -> float:
        return max(abs(self.robust_range.low), abs(self.robust_range.high))

    @property
    def white_level(self) -> float | None:
        """1 or 2^bits - 1, if the values use such a conventional range from 0."""
        if self.nominal_range:
            return self.nominal_range[1]
        low, high = self.robust_range.low, self.robust_range.high
        if low < 0 or high >= 2**16 or (high > 1 and not self.is_integer):
            return None
        level = 1.0 if high <= 1 else 2.0 ** max(int(high).bit_length(), 8) - 1
        return level if high - low >= _MIN_FILLED_FRACTION * level else None

    def estimate_range(self) -> tuple[IntensityRange, str]:
        """Return the data range, and a phrase that says where it comes from."""
        if (level := self.white_level) is None:
            return self.robust_range, "the extremes of the data, without padding and outliers"
        origin = "values within [0, 1]" if level == 1 else f"{int(level).bit_length()}-bit values"
        return IntensityRange(*self.nominal_range or (0.0, level)), origin

    def estimate_scaling(self) -> IntensityRange:
        """Return the data range, extended to hold every value."""
        return self.estimate_range()[0].extend_to(self.minimum, self.maximum)

    def has_units_of(self, peak: float) -> bool:
        """Whether these values are of the same order as values that reach `peak`."""
        return max(self.peak, peak) <= _SAME_UNITS_FACTOR * min(self.peak, peak)


@dataclasses.dataclass(frozen=True)
class IntensityModel:
    """One data set's ranges, in its own units.

    Attributes:
        scaling: Maps every value into [0, 1], for a network.
        data_range: The range on which scores are taken.
        origin: Where `data_range` comes from.
        gains: For each encoding in the data set, the factor that converts it to those units.
    """

    scaling: IntensityRange
    data_range: IntensityRange
    origin: str
    gains: Mapping[Hashable, float]

    @classmethod
    def from_statistics(
        cls, statistics: Mapping[Hashable, IntensityStatistics], data_range: float | None = None
    ) -> Self:
        """Take the units of the commonest encoding. `data_range` is the user's override."""
        primary = max(statistics, key=lambda encoding: statistics[encoding].count)
        gains = {encoding: _infer_gain(statistics, encoding, primary) for encoding in statistics}
        merged = merge_statistics(statistics[key] * gain for key, gain in gains.items())
        if any(gain != 1 for gain in gains.values()):
            level = statistics[primary].white_level or 1.0
            merged = dataclasses.replace(merged, nominal_range=(0.0, level))
        limits, origin = merged.estimate_range()
        if data_range is not None:
            is_from_zero = limits.low >= 0 and merged.robust_range.high <= data_range
            low = 0.0 if is_from_zero else limits.low
            limits, origin = IntensityRange(low, low + data_range), "--data-range"
        return cls(merged.estimate_scaling(), limits, origin, gains)

    def to_score_units(self, images: np.ndarray) -> np.ndarray:
        """Convert from a network's units to those in which the data range is [0, 1]."""
        if self.scaling == self.data_range:
            return images
        offset = (self.scaling.low - self.data_range.low) / self.data_range.span
        return images * (self.scaling.span / self.data_range.span) + offset

    def get_config(self, scaling_rule: str | None = None) -> dict[str, Any]:
        """Return the form that a run stores. A `scaling_rule` replaces the data set's map."""
        scaling = {"rule": ScalingRule.DATA_SET, **dataclasses.asdict(self.scaling)}
        return {
            "data_range": self.data_range.span,
            "origin": self.origin,
            "scaling": {"rule": scaling_rule} if scaling_rule else scaling,
        }

    def describe_range(self) -> str:
        limits = self.data_range
        return (
            f"The data range is {limits.span:g} ({limits.low:g} to {limits.high:g}), from "
            f"{self.origin}. MAE, MSE and the Wiener loss are relative to it."
        )


def get_encoding(record: ImageRecord) -> str:
    """Name the kind of storage. Images of one encoding are taken to be in the same units."""
    if record.nominal_range:
        return f"values up to {record.nominal_range[1]:g}"
    return "floating-point values" if record.dtype.kind in "fc" else "integers of over 8 bits"


def get_16_bit_white_level(scaling: Mapping[str, Any]) -> float | None:
    """Return the white of 16-bit files under a stored scaling, or None to infer it per file."""
    if scaling["rule"] == ScalingRule.FILE_TYPE:
        return 65535.0
    is_unsigned = scaling.get("low") == 0 and 255 < scaling["high"] <= 65535
    return scaling["high"] if is_unsigned else None


def merge_statistics(statistics: Iterable[IntensityStatistics]) -> IntensityStatistics:
    return functools.reduce(IntensityStatistics.__or__, statistics, IntensityStatistics())


def infer_pair_gain(
    reference: IntensityStatistics, candidate: IntensityStatistics, *, is_same_encoding: bool
) -> float | None:
    """Return the factor that converts a candidate to its reference's units, or None if unknown.

    Paired images have about the same mean, which tells the conventional ranges apart.
    """
    if reference.nominal_range and candidate.nominal_range:
        return reference.nominal_range[1] / candidate.nominal_range[1]
    if not (reference.absolute_sum and candidate.absolute_sum):
        return 1.0
    ratio = reference.absolute_sum / reference.count / (candidate.absolute_sum / candidate.count)
    if abs(math.log(ratio)) <= math.log(_SAME_UNITS_FACTOR):
        return 1.0
    gains = [
        first / second
        for first, second in itertools.product(*map(_list_white_levels, (reference, candidate)))
        # Within one encoding only [0, 1] is recognizable; any other gain is the candidate's error.
        if not is_same_encoding or 1 in (first, second)
    ]
    gain = min(gains, key=lambda gain: abs(math.log(gain / ratio)), default=None)
    if gain and abs(math.log(gain / ratio)) <= math.log(_CONVERSION_TOLERANCE):
        return gain
    return 1.0 if is_same_encoding else None


def _list_white_levels(statistics: IntensityStatistics) -> list[float]:
    if statistics.nominal_range:
        return [statistics.nominal_range[1]]
    low, high = statistics.robust_range.low, statistics.robust_range.high
    if statistics.is_integer:
        return [level for level in (1.0, *_INTEGER_WHITE_LEVELS) if low >= 0 and high <= level]
    # A restored floating-point image overshoots its range.
    return [level for level in (1.0, 255.0) if -0.5 * level <= low and high <= 1.5 * level]


def _infer_gain(
    statistics: Mapping[Hashable, IntensityStatistics], encoding: Hashable, primary: Hashable
) -> float:
    own, target = statistics[encoding], statistics[primary]
    if encoding == primary or not own.absolute_sum:
        return 1.0
    is_comparable = own.has_units_of(target.peak)
    if is_comparable and not (own.nominal_range and target.nominal_range):
        return 1.0
    if own.white_level and target.white_level:
        return target.white_level / own.white_level
    raise UserError(
        f"the data mixes units: {primary} from {target.minimum:g} to {target.maximum:g}, and "
        f"{encoding} from {own.minimum:g} to {own.maximum:g}; save all files in the same units"
    )


def _compute_robust_extremes(values: np.ndarray) -> tuple[float, float]:
    tail = min(math.ceil(_TAIL_FRACTION * values.size), (values.size - 1) // 2)
    ordered = np.partition(values, (tail, values.size - 1 - tail))
    low, high = float(ordered[tail]), float(ordered[-1 - tail])
    margin = _OUTLIER_MARGIN * (high - low)
    lower_tail, upper_tail = ordered[:tail], ordered[values.size - tail :]
    return (
        float(lower_tail.min(initial=low, where=lower_tail >= low - margin)),
        float(upper_tail.max(initial=high, where=upper_tail <= high + margin)),
    )
