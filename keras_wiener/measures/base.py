"""The base class of the measures: options, their serialization, and sample and pixel weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_wiener import backend, filters, validation
from keras_wiener.backend import DType, Size, Tensor, TensorLike, get_shape, ops
from keras_wiener.spectral import normalization
from keras_wiener.spectral.lags import DEFAULT_SCALE, Lags, validate_lag_options
from keras_wiener.spectral.layout import (
    Layout,
    get_last_axes,
    resolve_data_format,
    to_real_tensor,
    validate_pair,
)

_VALID_WEIGHTS = "finite weights, and pixel weights >= 0"


@dataclasses.dataclass(kw_only=True, eq=False)
class Measure:
    """A comparison of two signals. Its fields are its options, validated on construction."""

    display_name: ClassVar[str]
    default_prewhitening: ClassVar[float]

    prewhitening: float | None = None
    relative_prewhitening: float | None = None
    direction: str = "true_to_pred"
    scale: float | None = None
    max_lag: int | Sequence[int] | None = None
    rank: int | None = None
    data_format: str | None = None

    def __post_init__(self) -> None:
        self.prewhitening_value, self.is_relative = filters.resolve_prewhitening(
            self.prewhitening, self.relative_prewhitening, self.default_prewhitening
        )
        self.prewhitening = None if self.is_relative else self.prewhitening_value
        self.relative_prewhitening = self.prewhitening_value if self.is_relative else None
        self._lag_options = validate_lag_options(
            self._get_default_scale() if self.scale is None else self.scale, self.max_lag
        )
        self.scale, self.max_lag = self._lag_options
        validation.validate_choice("direction", self.direction, filters.DIRECTIONS)
        validation.validate_choice("rank", self.rank, (None, 1, 2, 3))
        self.data_format = resolve_data_format(self.data_format)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build the measure from a function's `locals()`, which must hold every option."""
        return cls(**{field.name: arguments[field.name] for field in dataclasses.fields(cls)})

    def get_config(self) -> dict[str, Any]:
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: value.tolist()
            if isinstance(value, np.ndarray)
            else keras.saving.serialize_keras_object(value)
            for name, value in config.items()
        }

    def __call__(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        """Return one value per sample."""
        return self.compute_weighted_values(y_true, y_pred)[0]

    def compute_weighted_values(
        self,
        y_true: TensorLike,
        y_pred: TensorLike,
        sample_weight: TensorLike | None = None,
        mask: TensorLike | None = None,
        *,
        training: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """Return each sample's value and its weight, which is the mean of its pixels' weights.

        Their product is what a pixel-wise Keras loss would average, so Keras's reductions apply.
        """
        y_true, y_pred, layout = validate_pair(y_true, y_pred, self.rank, self.data_format)
        weight = is_valid = per_sample = per_pixel = None
        if sample_weight is not None:
            weight = _align_weight("sample_weight", sample_weight, layout, y_pred.dtype)
            weight, is_valid = _validate_weight(weight)
        if mask is not None:
            mask = _align_weight("mask", mask, layout, y_pred.dtype)
            weight = mask if weight is None else weight * mask
        if weight is not None:
            mean = ops.mean(weight, get_last_axes(len(weight.shape) - 1), keepdims=True)
            per_sample = ops.broadcast_to(ops.reshape(mean, [-1]), layout.shape[:1])
            if _is_per_pixel(weight):
                normalized = weight / normalization.replace_zeros_with_ones(mean)
                per_pixel = layout.to_planes(ops.broadcast_to(normalized, layout.shape))
            # Values of weight 0 may be NaN, which multiplying by 0 would not remove.
            y_true, y_pred = (ops.where(weight == 0, 0.0, y) for y in (y_true, y_pred))
        source, result = map(
            layout.to_planes, filters.order_by_direction(y_true, y_pred, self.direction)
        )
        if per_pixel is None:
            values = self._compute_values(source, result, training)
        else:
            values = self._compute_pixel_weighted_values(source, result, per_pixel, training)
        values = ops.mean(values, get_last_axes(len(values.shape) - 1))
        if is_valid is not None:
            message = f"Invalid value for argument `sample_weight`. Expected {_VALID_WEIGHTS}."
            values = backend.assert_all(is_valid, message, values)
        return values, per_sample

    def _get_default_scale(self) -> float:
        return DEFAULT_SCALE

    def _make_lags(self, sizes: Sequence[Size]) -> Lags:
        return Lags.from_sizes(sizes, *self._lag_options)

    def _compute_values(self, source: Tensor, result: Tensor, training: bool) -> Tensor:
        """Return a value per plane or frame of `(batch, frames, channels, *spatial)` stacks."""
        raise NotImplementedError

    def _compute_pixel_weighted_values(
        self, source: Tensor, result: Tensor, weights: Tensor, training: bool
    ) -> Tensor:
        raise validation.make_argument_error(
            "sample_weight",
            f"one weight per sample, since the {self.display_name} cannot weight or mask pixels",
            "a weight or mask per pixel",
        )


def _align_weight(name: str, value: TensorLike, layout: Layout, dtype: DType) -> Tensor:
    """Reshape a scalar, per-sample or per-pixel weight to the rank of the signals."""
    weight = ops.cast(to_real_tensor(name, value), dtype)
    original_shape, signal_rank = backend.get_static_shape(weight), len(layout.shape)
    if original_shape is not None:
        if all(size == 1 for size in original_shape[1:]):
            batch = (get_shape(weight) or [1])[0]
            weight = ops.reshape(weight, [batch, *[1] * (signal_rank - 1)])
        elif layout.channel_axis is not None and len(original_shape) == signal_rank - 1:
            weight = ops.expand_dims(weight, layout.channel_axis)
    expected = [size if isinstance(size, int) else None for size in layout.shape]
    if (
        original_shape is None
        or len(weight.shape) != signal_rank
        or any(
            None not in (size, full) and size not in (1, full)
            for size, full in zip(weight.shape, expected, strict=True)
        )
    ):
        raise validation.make_argument_error(
            name,
            f"a weight per sample, or per pixel of shape {tuple(expected)} (channels optional)",
            f"shape {original_shape}",
        )
    return weight


def _is_per_pixel(weight: Tensor) -> bool:
    return any(size != 1 for size in weight.shape[1:])


def _validate_weight(weight: Tensor) -> tuple[Tensor, Tensor | None]:
    """Raise on an invalid weight, if its values can be read.

    Otherwise return `weight` with 0 for each invalid entry, and which entries are valid. XLA cannot
    raise on data, and the zeros keep the gradient finite.
    """
    is_valid = ops.isfinite(weight)
    if _is_per_pixel(weight):
        is_valid = is_valid & (weight >= 0)  # The error is scaled by the weight's square root.
    if not backend.is_concrete(is_valid):
        return ops.where(is_valid, weight, 0.0), is_valid
    if not ops.all(is_valid):
        value = ops.convert_to_numpy(weight[~is_valid])[0]
        raise validation.make_argument_error(
            "sample_weight", _VALID_WEIGHTS, f"a weight of {value:g}"
        )
    return weight, None
