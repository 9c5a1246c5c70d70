"""The Wiener loss: the distance between the Wiener filter and the identity."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, override

from keras_wiener import backend, validation
from keras_wiener.backend import Tensor, get_shape, ops
from keras_wiener.measures import fused_gradient, quadratic_form
from keras_wiener.measures.base import Measure
from keras_wiener.spectral import fft, normalization, weightings, windows


@dataclasses.dataclass(kw_only=True, eq=False)
class WienerMeasure(Measure):
    display_name = "Wiener loss"
    default_prewhitening = 1.0

    weighting: weightings.Weighting = "laplace"
    amplitude_weight: float = 0.3
    detail_weight: float = 0.0
    window: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.weighting = weightings.validate_weighting(self.weighting)
        self.amplitude_weight = validation.validate_float("amplitude_weight", self.amplitude_weight)
        self.detail_weight = validation.validate_float("detail_weight", self.detail_weight)
        self._window = None
        if self.window is not None:
            self._window = validation.validate_sizes("window", self.window, minimum=2)
            if any(size % 2 for size in self._window):
                raise validation.make_argument_error(
                    "window", "even sizes, since windows overlap by half", f"window={self.window}"
                )
            self.window = self._window

    @override
    def _compute_values(self, source: Tensor, result: Tensor, training: bool) -> Tensor:
        if self._window is not None:
            weights = ops.ones_like(source[:1, :1, :1])  # Broadcast over the planes.
            return self._compute_pixel_weighted_values(source, result, weights, training)
        return self._compute_plane_losses(result - source, source, training)

    @override
    def _compute_pixel_weighted_values(
        self, source: Tensor, result: Tensor, weights: Tensor, training: bool
    ) -> Tensor:
        """Scale each error by the root of its weight, and form H from the weighted pixels only."""
        rank = len(source.shape) - 3
        valid = ops.cast(weights != 0, source.dtype)
        error = (result - source) * ops.sqrt(normalization.replace_zeros_with_ones(weights)) * valid
        taper = overlap = backend.make_scalar(1, source.dtype)
        if self._window is not None:
            window = validation.broadcast_to_axes("window", self._window, rank)
            pixel_count = fft.count_elements(get_shape(error)[1:], error.dtype)
            error, source, valid = (
                windows.extract_windows(x, window) for x in (error, source, valid)
            )
            taper = windows.make_taper(window, error.dtype)
            # Keeps the mean squared error of the windows equal to that of the whole signal.
            overlap = fft.count_elements(get_shape(error)[1:], error.dtype) / pixel_count
        if self.is_relative:
            source = normalization.subtract_mean(source, rank, valid > 0)
        return overlap * self._compute_plane_losses(error * taper, source * taper, training)

    def _compute_plane_losses(self, error: Tensor, source: Tensor, training: bool) -> Tensor:
        shape = get_shape(error)
        lags = self._make_lags(shape[3:])
        squared_weights = None
        if lags.is_truncated or not weightings.is_uniform(self.weighting):
            squared_weights = weightings.compute_squared_weights(self.weighting, lags, error.dtype)
        constants = [
            squared_weights,
            backend.make_scalar(self.prewhitening_value, error.dtype),
            backend.make_scalar(self.amplitude_weight, error.dtype),
            backend.make_scalar(self.detail_weight, error.dtype) if self.detail_weight else None,
        ]
        options: dict[str, Any] = {"scale": self.scale, "is_relative": self.is_relative}
        stack_shape = [shape[0] * shape[1] * shape[2], *shape[3:]]
        values = backend.evaluate_fused(
            functools.partial(quadratic_form.compute_plane_losses, **options),
            functools.partial(fused_gradient.evaluate_in_tiles, **options),
            ops.reshape(error, stack_shape),
            ops.reshape(source, stack_shape),
            constants,
            training,
        )
        return ops.reshape(values, shape[:3])
