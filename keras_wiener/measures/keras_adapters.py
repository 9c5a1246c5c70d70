"""Adapts a `Measure` to Keras: as a loss, as a metric and as a plain function."""

import sys
from collections.abc import Iterator
from typing import Any, Self, override

import keras

from keras_wiener import backend, validation
from keras_wiener.backend import Tensor, TensorLike, get_shape, ops
from keras_wiener.measures.base import Measure
from keras_wiener.spectral.layout import to_real_tensor

# The methods in which Keras multiplies the result of a plain function by weights and masks. They
# are identified by name, because `torch.compile` replaces their code objects.
_WEIGHTING_METHODS = {
    (method.__code__.co_filename, method.__name__)
    for method in (keras.losses.Loss.__call__, keras.metrics.MeanMetricWrapper.update_state)
}
_LIBRARY_PACKAGES = ("keras", "keras_wiener", "tensorflow", "torch")


class MeasureLoss(keras.losses.Loss):
    """A Keras loss that passes weights and masks to its measure."""

    def __init__(self, measure: Measure, *, name: str, reduction: str | None, dtype: Any) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.measure = measure

    @override
    @backend.wrap_entry_point
    def call(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        return self.measure(y_true, y_pred)

    @override
    @backend.wrap_entry_point
    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Tensor:
        # The base class would drop imaginary parts, and apply pixel weights after the filter.
        mask = backend.get_mask(y_pred)
        dtype = "float64" if self.dtype == "float64" else "float32"
        y_true = ops.cast(to_real_tensor("y_true", y_true), dtype)
        y_pred = ops.cast(to_real_tensor("y_pred", y_pred), dtype)
        if sample_weight is None and mask is None:
            values, weights = self.call(y_true, y_pred), None
        else:
            values, weights = self.measure.compute_weighted_values(
                y_true, y_pred, sample_weight, mask
            )
        if mask is not None and self.reduction in ("mean", "sum_over_batch_size"):
            # As in Keras's own losses, the mean is over the unmasked pixels only.
            unmasked_fraction = ops.mean(ops.cast(backend.convert_to_tensor(mask), dtype))
            weights = ops.divide_no_nan(weights, unmasked_fraction)
        return ops.cast(self._reduce_values(values, weights), self.dtype)

    def _reduce_values(self, values: Tensor, weights: Tensor | None) -> Tensor:
        """Apply Keras's reduction. Its own rounds float64 to float32 on JAX and PyTorch."""
        if weights is not None:
            values = values * weights
        if self.reduction in (None, "none"):
            return values
        total = ops.sum(values)
        if self.reduction == "sum":
            return total
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            return ops.divide_no_nan(total, ops.sum(weights) * backend.count_replicas())
        count = get_shape(values)[0] * backend.count_replicas()
        if isinstance(count, int):
            return total / max(count, 1)
        return ops.divide_no_nan(total, ops.cast(count, total.dtype))

    @override
    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.measure.get_config()}

    @classmethod
    @override
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


class MeasureMetric(keras.metrics.Mean):
    """A Keras metric that passes weights and masks to its measure."""

    def __init__(self, measure: Measure, *, name: str, dtype: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        self.measure = measure
        self._direction = "down"  # Callbacks with mode="auto" read this attribute.

    @override
    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        # The running totals are on Keras's default device, which may not be the inputs'.
        super().update_state(*self._evaluate_batch(y_true, y_pred, sample_weight))

    @backend.wrap_entry_point
    def _evaluate_batch(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None
    ) -> tuple[Tensor, Tensor | None]:
        mask = backend.get_mask(y_pred)
        # A metric has no gradient, so PyTorch need not compute one with the value.
        y_true = ops.stop_gradient(to_real_tensor("y_true", y_true))
        y_pred = ops.stop_gradient(to_real_tensor("y_pred", y_pred))
        return self.measure.compute_weighted_values(
            y_true, y_pred, sample_weight, mask, training=False
        )

    @override
    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.measure.get_config()}

    @classmethod
    @override
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


def call_as_function(measure: Measure, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return one value per sample, or raise if Keras would multiply them by pixel weights.

    That product broadcasts the batch axis against the weights' last axis, which gives a wrong
    result and no error where the two sizes are equal.
    """
    for name, weight in _find_keras_weights(y_pred):
        shape = backend.get_static_shape(to_real_tensor(name, weight))
        if shape is None or shape[1:] not in ((), (1,)):
            raise validation.make_argument_error(
                name,
                f"shape (batch,), since the {measure.display_name} was passed to Keras as a "
                "function. `WienerLoss()` and `WienerMetric()` take pixel weights and masks",
                f"shape {shape}",
            )
    return measure(y_true, y_pred)


def _find_keras_weights(y_pred: TensorLike) -> Iterator[tuple[str, TensorLike]]:
    """Yield the weights and the mask that Keras will apply to the calling function's result.

    Keras passes neither to a function, so they are read from its stack frame. The search stops at
    user code, which may reshape the result to match them.
    """
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES:
        if (frame.f_code.co_filename, frame.f_code.co_name) in _WEIGHTING_METHODS:
            variables = frame.f_locals
            weights = {
                "sample_weight": variables["sample_weight"],
                "mask": variables.get("in_mask", backend.get_mask(y_pred)),
            }
            yield from ((name, value) for name, value in weights.items() if value is not None)
            return
        frame = frame.f_back
