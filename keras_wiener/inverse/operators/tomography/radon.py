"""The parallel-beam Radon transform."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, override

import numpy as np
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.inverse.operators.base import REAL_DTYPES, Operator, Shape
from keras_wiener.inverse.operators.tomography.fbp import FILTERS, FilteredBackProjection
from keras_wiener.inverse.operators.tomography.geometry import Geometry
from keras_wiener.inverse.operators.tomography.projector import Projector
from keras_wiener.serialization import register_serializable


@register_serializable
class Radon(Operator):
    """Line integrals in pixel units, shaped `(batch, angles, detectors, channels)`.

    The pseudo-inverse is filtered back-projection (FBP). It is 0 outside the field of view, and on
    a full turn the rotation axis may be anywhere on the detector.

    Args:
        shape: The height and width of the images.
        angles: A count, spaced evenly over 180°, or a list in degrees as in scikit-image.
        detectors: The number of detectors, one pixel apart. Defaults to enough to cover the
            image's diagonal.
        filter: The filter of FBP: "ramp" (the default), "shepp-logan", "cosine", "hamming" or
            "hann".
        center: The row and column of the rotation axis. Defaults to the center of the image.
        detector_center: The position of that axis on the detector. Defaults to its center.
        **kwargs: Passed to `keras.layers.Layer`.

    Raises:
        ValueError: An argument is out of range, or `angles` appear to be in radians.
    """

    is_complex = False
    image_dtypes = REAL_DTYPES

    def __init__(
        self,
        shape: Sequence[int],
        angles: int | Sequence[float] | np.ndarray,
        detectors: int | None = None,
        filter: str = "ramp",
        center: Sequence[float] | None = None,
        detector_center: float | None = None,
        **kwargs: Any,
    ) -> None:
        sizes = validation.broadcast_to_axes(
            "shape", validation.validate_sizes("shape", shape, minimum=1), 2
        )
        super().__init__(sizes, None, **kwargs)
        validation.validate_choice("filter", filter, FILTERS)
        self.filter = filter
        if detectors is None:
            detectors = 2 * math.ceil(math.hypot(*sizes) / 2) + 1
        self.detectors = validation.validate_int("detectors", detectors)
        if center is None:
            center = [(size - 1) / 2 for size in sizes]
        if np.shape(center) != (2,):
            raise validation.make_argument_error(
                "center", "a row and a column", f"center={center!r}"
            )
        if detector_center is None:
            detector_center = (self.detectors - 1) / 2
        self._geometry = Geometry(
            sizes,
            _read_angles(angles),
            self.detectors,
            tuple(validation.validate_float("center", value) for value in center),
            validation.validate_float("detector_center", detector_center),
        )

    @property
    def angles(self) -> np.ndarray:
        """The projection angles, in degrees."""
        return np.array(self._geometry.angles)

    @functools.cached_property
    def measurement_shape(self) -> Shape:
        return len(self.angles), self.detectors, None

    @property
    @override
    def description(self) -> str:
        return f"Radon of {len(self.angles)} angles and {self.detectors} detectors"

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        return self._projector.project(images)

    @override
    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        return self._projector.backproject(measurements)

    @override
    def invert(self, measurements: tf.Tensor) -> tf.Tensor:
        return self._fbp(measurements)

    @functools.cached_property
    def _projector(self) -> Projector:
        return Projector(self._geometry, interpolating=False)

    @functools.cached_property
    def _fbp(self) -> FilteredBackProjection:
        return FilteredBackProjection(self._geometry, self.filter)

    @override
    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "filter": self.filter, **vars(self._geometry)}


def _read_angles(angles: Any) -> tuple[float, ...]:
    if isinstance(angles, numbers.Number):
        count = validation.validate_int("angles", angles)
        return tuple((np.arange(count) * 180 / count).tolist())
    degrees = np.asarray(angles, float)
    if degrees.ndim != 1 or not degrees.size or not np.isfinite(degrees).all():
        raise validation.make_argument_error(
            "angles", "a count, or a list of finite degrees", repr(angles)
        )
    if len(degrees) > 1 and np.abs(degrees).max() <= 2 * np.pi + 1e-5 and (degrees % 1).any():
        raise validation.make_argument_error(
            "angles",
            "degrees, but these look like radians. Convert them with `np.rad2deg`, or add 360 if "
            "the scan is really this narrow",
            f"angles from {degrees.min():.3g} to {degrees.max():.3g}",
        )
    return tuple(degrees.tolist())
