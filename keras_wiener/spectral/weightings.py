"""Lag weightings: W in the Wiener loss ½ ‖W (v - δ)‖², and T in the quotient ‖T v‖² / ‖v‖²."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from keras_wiener import backend, validation
from keras_wiener.backend import DType, Tensor, ops
from keras_wiener.serialization import register_serializable
from keras_wiener.spectral.lags import Lags
from keras_wiener.spectral.layout import is_shape_compatible, to_real_tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RadialWeighting:
    """A weighting that decays from 1 at zero lag to `floor`."""

    width: float | None = None
    floor: float | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None:
                is_floor = field.name == "floor"
                validated = validation.validate_float(
                    field.name, value, positive=not is_floor, maximum=1 if is_floor else math.inf
                )
                object.__setattr__(self, field.name, validated)

    def compute_profile(self, radius: Tensor, rank: int, xp: Any) -> Tensor:
        """Return the decay from 1 to 0, where `radius` is in units of the width."""
        raise NotImplementedError

    def compute_weights(self, lags: Lags, xp: Any) -> Tensor:
        """Return the weights of the non-negative lags in float64. `xp` is NumPy or `ops`."""
        widths = [self.width or xp.maximum(length // 2, 1) for length in lags.lengths]
        scaled = (
            xp.square(xp.arange(kept // 2 + 1, dtype="float64") / xp.array(width, "float64"))
            for kept, width in zip(lags.kept, widths, strict=True)
        )
        radius = xp.sqrt(functools.reduce(lambda outer, inner: outer[..., None] + inner, scaled))
        floor = (0.2 if lags.rank == 3 else 0.05) if self.floor is None else self.floor
        with np.errstate(divide="ignore"):
            return floor + (1 - floor) * self.compute_profile(radius, lags.rank, xp)

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@register_serializable
@dataclasses.dataclass(frozen=True, kw_only=True)
class Laplace(_RadialWeighting):
    """The paper's modified Laplace weighting, 1 - exp(-beta r^-exponent), rescaled to [floor, 1].

    Args:
        width: The lag, in pixels, at which r is 1. By default each axis's largest lag, so
            that the weighting widens with the signal.
        floor: The weight of the farthest lags. By default 0.05, or 0.2 in 3-D.
        exponent: The decay exponent. By default 0.2, or 0.3 in 3-D.
        beta: Larger values flatten the peak. Defaults to 1.5.

    Raises:
        ValueError: If `floor` is outside [0, 1], or another argument is not positive.
    """

    exponent: float | None = None
    beta: float = 1.5

    def compute_profile(self, radius: Tensor, rank: int, xp: Any) -> Tensor:
        exponent = self.exponent or (0.3 if rank == 3 else 0.2)
        corner_value = math.exp(-self.beta * math.sqrt(rank) ** -exponent)
        return xp.maximum(1 - xp.exp(-self.beta * radius**-exponent) / corner_value, 0.0)


@register_serializable
@dataclasses.dataclass(frozen=True, kw_only=True)
class Gaussian(_RadialWeighting):
    """A Gaussian weighting, rescaled to [floor, 1].

    Args:
        width: The standard deviation in pixels. By default a quarter of each axis's largest lag.
        floor: The weight of the farthest lags. By default 0.05, or 0.2 in 3-D.

    Raises:
        ValueError: If `floor` is outside [0, 1], or `width` is not positive.
    """

    def compute_profile(self, radius: Tensor, rank: int, xp: Any) -> Tensor:
        return xp.exp(-0.5 * xp.square(radius if self.width else 4 * radius))


type Weighting = str | Laplace | Gaussian | np.ndarray | Callable[[Tensor], Any]

_WEIGHTINGS_BY_NAME: dict[str, Weighting] = {
    "laplace": Laplace(),
    "gaussian": Gaussian(),
    "uniform": "uniform",
}


def validate_weighting(weighting: Any) -> Weighting:
    """Validate `weighting`, and resolve a name to its object."""
    if isinstance(weighting, str):
        validation.validate_choice("weighting", weighting, _WEIGHTINGS_BY_NAME)
        return _WEIGHTINGS_BY_NAME[weighting]
    if isinstance(weighting, Laplace | Gaussian):
        return weighting
    if callable(weighting) and not isinstance(weighting, type):
        return weighting
    array = np.asarray(weighting)
    if array.dtype.kind not in "fiub" or not 1 <= array.ndim <= 3 or not np.isfinite(array).all():
        raise validation.make_argument_error(
            "weighting",
            f"one of {list(_WEIGHTINGS_BY_NAME)}, a `Laplace` or `Gaussian`, a callable, "
            "or a finite real array with 1 to 3 axes",
            f"weighting={weighting!r}",
        )
    return array.astype(np.float64)


def is_uniform(weighting: Weighting) -> bool:
    return isinstance(weighting, str)


def compute_squared_weights(
    weighting: Weighting, lags: Lags, dtype: DType, *, rising: bool = False
) -> Tensor:
    """Return W², or T² if `rising`, with zero lag at index 0 and 0 at dropped lags.

    For a built-in weighting T is 1 - W. Arrays and callables are used unchanged.
    """
    if not isinstance(weighting, str | _RadialWeighting):
        weights = _evaluate_custom_weighting(weighting, lags, dtype)
        return lags.restore_fft_order(ops.square(ops.cast(ops.stop_gradient(weights), dtype)))
    if lags.is_static:
        return backend.get_cached_constant(_build_squared_weights, dtype, weighting, lags, rising)
    return ops.cast(_build_squared_weights(weighting, lags, rising), dtype)


def _build_squared_weights(weighting: str | _RadialWeighting, lags: Lags, rising: bool) -> Any:
    """Return a built-in weighting in float64, which only NumPy has on every backend."""
    xp = np if lags.is_static else ops
    if isinstance(weighting, str):
        weights = xp.ones([kept // 2 + 1 for kept in lags.kept], "float64")
        if rising:
            paddings = [[0, kept // 2] for kept in lags.kept]
            weights = weights - xp.pad(xp.ones([1] * lags.rank, "float64"), paddings)
    else:
        weights = weighting.compute_weights(lags, xp)
        weights = xp.square(1 - weights if rising else weights)
    # The negative lags are mirrored last, since a dynamic-shape graph runs this on every call.
    for axis, kept in reversed(list(enumerate(lags.kept))):
        weights = xp.take(weights, abs(xp.arange(kept, dtype="int32") - kept // 2), axis=axis)
    return lags.restore_fft_order(weights, xp)


def _evaluate_custom_weighting(weighting: Any, lags: Lags, dtype: DType) -> Tensor:
    if callable(weighting):
        grid = [ops.broadcast_to(axis, lags.kept) for axis in lags.make_grid(dtype)]
        weights = to_real_tensor("weighting", weighting(ops.stack(grid, axis=-1)))
    else:
        weights = backend.convert_to_tensor(weighting, dtype)
    shape = backend.get_static_shape(weights)
    expected = tuple(kept if isinstance(kept, int) else None for kept in lags.kept)
    if not is_shape_compatible(shape, expected):
        raise validation.make_argument_error(
            "weighting", f"one weight per lag, shape {expected}", f"shape {shape}"
        )
    if shape is not None and None not in shape + expected:
        return weights
    return backend.assert_shape(
        ops.stack(ops.shape(weights)) == ops.stack(lags.kept),
        "Invalid value for argument `weighting`. Expected one weight per lag.",
        weights,
        name="weighting_must_have_one_weight_per_lag",
    )
