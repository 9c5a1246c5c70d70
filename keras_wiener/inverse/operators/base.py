"""The interface of every operator, and the methods that follow from the forward map alone."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, Self, override

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.backend import Size, TensorLike, compilation, get_shape
from keras_wiener.inverse import linear
from keras_wiener.serialization import register_serializable
from keras_wiener.spectral.layout import MAX_INFERRED_CHANNELS

type Shape = tuple[int | None, ...]

REAL_DTYPES = (tf.float32, tf.float64)
COMPLEX_DTYPES = (tf.complex64, tf.complex128)

# The default pseudo-inverse suppresses singular values below 3% of the largest.
_DAMPING, _CHEBYSHEV_STEPS = 1e-3, 120
_PROBE_ELEMENTS, _MAX_PROBE_COUNT = 2**16, 256


class Operator(keras.layers.Layer):
    """A linear map A from images `(batch, *shape, channels)` to measurements, and a Keras layer.

    Subclass it and write `forward` in TensorFlow operations; it may be real or complex. The
    adjoint, norm and pseudo-inverse are derived from it. Override `backward` or `invert` to supply
    a faster adjoint or a better inverse.

    Args:
        shape: The spatial sizes of the images.
        channels: The number of image channels. None means that each channel is measured
            independently, and that the last axis of the measurements holds the channels.
            Defaults to 1.
        **kwargs: Passed to `keras.layers.Layer`.
    """

    def __init__(
        self, shape: Sequence[int] | None, channels: int | None = 1, **kwargs: Any
    ) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.shape = (
            None if shape is None else tuple(validation.validate_sizes("shape", shape, minimum=1))
        )
        self.channels = channels and validation.validate_int("channels", channels)
        # Not cached properties, because Keras evaluates those while saving.
        self._norm: float | None = None
        self._noise_gain: float | None = None
        self.built = True

    def forward(self, images: tf.Tensor) -> tf.Tensor:
        """Return Ax for a batch of validated images."""
        raise NotImplementedError(f"{type(self).__name__} needs a `forward` method")

    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        """Return Aᵀy for a batch of validated measurements."""
        dtype = self._select_image_dtype(measurements.dtype)
        zeros = tf.zeros(self.get_image_shape(get_shape(measurements)), dtype)
        return linear.apply_adjoint(self.forward, zeros, measurements)

    def invert(self, measurements: tf.Tensor) -> tf.Tensor:
        """Solve (AᵀA + 0.001 ‖A‖²) x = Aᵀy for a batch of validated measurements.

        The method is Chebyshev iteration, which unlike conjugate gradients is linear in y.
        """
        squared_norm = self.norm() ** 2 or 1.0
        # The interval that contains the eigenvalues.
        center, radius = squared_norm * (0.51 + _DAMPING), squared_norm * 0.51

        def step(state: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
            x, residual, update, rho = state
            residual -= self.backward(self.forward(update)) + _DAMPING * squared_norm * update
            rho_next = 1 / (2 * center / radius - rho)
            return x + update, residual, rho_next * (rho * update + 2 / radius * residual), rho_next

        residual = self.backward(measurements)
        rho = tf.constant(radius / center, residual.dtype)
        initial = tf.zeros_like(residual), residual, residual / center, rho
        return linear.repeat_step(step, initial, _CHEBYSHEV_STEPS)[0]

    @override
    def call(self, images: TensorLike) -> tf.Tensor:
        return self.forward(self.read_images(images))

    def adjoint(self, measurements: TensorLike) -> tf.Tensor:
        """Return Aᵀy; for a complex operator, Aᵀ is the conjugate transpose.

        Args:
            measurements: y, a batch or a Keras tensor.

        Raises:
            ValueError: The shape of `measurements` does not match the operator.
        """
        if isinstance(measurements, keras.KerasTensor):
            return Reversed(self, "adjoint")(measurements)
        return self.backward(self.read_measurements(measurements))

    def pseudo_inverse(self, measurements: TensorLike) -> tf.Tensor:
        """Return a linear estimate of the images, in their own units.

        Args:
            measurements: y, a batch or a Keras tensor.

        Raises:
            ValueError: The shape of `measurements` does not match the operator.
        """
        if isinstance(measurements, keras.KerasTensor):
            return Reversed(self, "pseudo_inverse")(measurements)
        return self.invert(self.read_measurements(measurements))

    def norm(self) -> float:
        """Return ‖A‖, the largest singular value."""

        def apply_gram(images: np.ndarray) -> np.ndarray:
            return np.asarray(self.backward(self.forward(tf.constant(images))))

        if self._norm is None:
            # The offset speeds up convergence where the leading eigenvector is smooth.
            initial = self._draw_probes(1) + 0.5
            self._norm = compilation.run_outside_graph(
                lambda: math.sqrt(linear.compute_largest_eigenvalue(apply_gram, initial))
            )
        return self._norm

    def noise_gain(self) -> float:
        """Return the root mean square of Aᵀe for white noise e of standard deviation 1."""
        if self._noise_gain is None:
            count = math.ceil(_PROBE_ELEMENTS / math.prod(self.shape or (1,)))
            probes = self._draw_probes(min(count, _MAX_PROBE_COUNT))
            outputs = compilation.run_outside_graph(
                lambda: self.forward(tf.constant(probes)).numpy()
            )
            self._noise_gain = float(np.linalg.norm(outputs) / np.linalg.norm(probes))
        return self._noise_gain

    def get_gram_diagonal(self) -> float | np.ndarray | None:
        """Return the diagonal of AᵀA if that matrix is diagonal, which enables a faster solver."""
        return None

    def get_image_shape(self, measurement_shape: Sequence[Size]) -> list[Size]:
        """Return the shape of the batch of images for a batch of measurements."""
        batch, *_, last = measurement_shape
        return [batch, *(self.shape or measurement_shape[1:-1]), self.channels or last]

    @functools.cached_property
    def is_complex(self) -> bool:
        """Whether the measurements are complex. By default it is inferred from `forward`."""
        dtypes = self._infer_output_dtypes(REAL_DTYPES) or self._infer_output_dtypes(COMPLEX_DTYPES)
        return any(dtype.is_complex for dtype in dtypes.values())

    @functools.cached_property
    def image_dtypes(self) -> tuple[tf.DType, ...]:
        """The data types that `forward` accepts. Other input is cast to one of them."""
        complex_dtypes = self._infer_output_dtypes(COMPLEX_DTYPES) if self.is_complex else None
        fallback = COMPLEX_DTYPES if self.is_complex else REAL_DTYPES
        return tuple(complex_dtypes or self._infer_output_dtypes(REAL_DTYPES) or fallback)

    @functools.cached_property
    def measurement_shape(self) -> Shape:
        """The shape of one sample's measurements, with None for an axis of any size."""
        spec = tf.TensorSpec([None, *(self.shape or ()), self.channels or 1], self.image_dtypes[0])
        traced = tf.function(self.forward, autograph=False).get_concrete_function(spec)
        *sizes, last = traced.output_shapes[1:]
        return (*sizes, last if self.channels else None)

    @property
    def description(self) -> str:
        """How error messages name the operator."""
        return type(self).__name__

    def read_images(self, images: TensorLike, name: str = "images") -> tf.Tensor:
        """Return `images` as a tensor for `forward`, or raise `ValueError` for argument `name`."""
        tensor = self._cast_input(name, images, self.image_dtypes[0].is_complex)
        return self._validate_shape(name, tensor, self.shape and (*self.shape, self.channels))

    def read_measurements(self, measurements: TensorLike) -> tf.Tensor:
        """Return `measurements` as a tensor for `backward`, or raise `ValueError`."""
        tensor = self._cast_input("measurements", measurements, self.is_complex)
        return self._validate_shape("measurements", tensor, self.shape and self.measurement_shape)

    def _select_image_dtype(self, dtype: tf.DType) -> tf.DType:
        """Return the accepted data type with the precision of `dtype`, or else the first one."""
        matches = [item for item in self.image_dtypes if item.real_dtype == dtype.real_dtype]
        return (matches or self.image_dtypes)[0]

    def _cast_input(self, name: str, values: TensorLike, is_complex: bool) -> tf.Tensor:
        tensor = tf.convert_to_tensor(values)
        if tensor.dtype.is_complex and not is_complex:
            raise validation.make_argument_error(name, "real values", f"dtype {tensor.dtype.name}")
        precision = self._select_image_dtype(tensor.dtype).real_dtype
        if tensor.dtype.is_complex:
            return tf.cast(tensor, COMPLEX_DTYPES[REAL_DTYPES.index(precision)])
        tensor = tf.cast(tensor, precision)
        return tf.complex(tensor, tf.zeros_like(tensor)) if is_complex else tensor

    def _validate_shape(self, name: str, tensor: tf.Tensor, shape: Shape | None) -> tf.Tensor:
        if shape is not None:
            if tensor.shape.is_compatible_with([None, *shape]):
                return tf.ensure_shape(tensor, [None, *shape])
            sizes = ", ".join("channels" if size is None else str(size) for size in shape)
            expected = f"shape (batch, {sizes}) for this {self.description}"
        elif tensor.shape.rank not in (3, 4, 5):
            expected = "shape (batch, *spatial, channels) with 1 to 3 spatial axes"
        elif (tensor.shape[-1] or 0) > MAX_INFERRED_CHANNELS:
            expected = (
                "channels last. For grayscale images add an axis of size 1; for more than "
                f"{MAX_INFERRED_CHANNELS} channels give the operator a `shape`"
            )
        else:
            return tensor
        raise validation.make_argument_error(name, expected, f"shape {tensor.shape}")

    def _infer_output_dtypes(self, dtypes: Sequence[tf.DType]) -> dict[tf.DType, tf.DType]:
        """Return the output type for each of `dtypes` that `forward` accepts at full precision."""

        def call_forward() -> dict[tf.DType, tf.DType]:
            outputs = {}
            for dtype in dtypes:
                zeros = tf.zeros([1, *(self.shape or (1,)), self.channels or 1], dtype)
                # An error for every data type is raised again by the user's own call.
                with contextlib.suppress(TypeError, ValueError, tf.errors.OpError):
                    outputs[dtype] = self.forward(zeros).dtype
            return outputs

        outputs = compilation.run_outside_graph(call_forward)
        return {key: value for key, value in outputs.items() if key.real_dtype == value.real_dtype}

    def _draw_probes(self, count: int) -> np.ndarray:
        shape = (count, *(self.shape or (1,)), self.channels or 1)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], shape)
        return signs.astype(self.image_dtypes[0].as_numpy_dtype)

    def __mul__(self, factor: float) -> Operator:
        return Scaled(self, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Operator:
        return Scaled(self, 1 / validation.validate_float("divisor", divisor, positive=True))


def _deserialize_operator(config: dict[str, Any]) -> dict[str, Any]:
    return {**config, "operator": keras.saving.deserialize_keras_object(config["operator"])}


@register_serializable
class Scaled(Operator):
    """`operator * factor`."""

    def __init__(self, operator: Operator, factor: float, **kwargs: Any) -> None:
        super().__init__(operator.shape, operator.channels, **kwargs)
        self.operator = operator
        self.is_complex, self.image_dtypes = operator.is_complex, operator.image_dtypes
        self.factor = validation.validate_float("factor", factor, positive=True)

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        return self.operator.forward(images) * self.factor

    @override
    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        return self.operator.backward(measurements * self.factor)

    @override
    def invert(self, measurements: tf.Tensor) -> tf.Tensor:
        return self.operator.invert(measurements / self.factor)

    @override
    def norm(self) -> float:
        return self.operator.norm() * self.factor

    @override
    def noise_gain(self) -> float:
        return self.operator.noise_gain() * self.factor

    @override
    def get_gram_diagonal(self) -> float | np.ndarray | None:
        diagonal = self.operator.get_gram_diagonal()
        return None if diagonal is None else diagonal * self.factor**2

    @override
    def read_measurements(self, measurements: TensorLike) -> tf.Tensor:
        return self.operator.read_measurements(measurements)

    @override
    def get_config(self) -> dict[str, Any]:
        operator = keras.saving.serialize_keras_object(self.operator)
        return {"name": self.name, "operator": operator, "factor": self.factor}

    @classmethod
    @override
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**_deserialize_operator(config))


@register_serializable
class Reversed(keras.layers.Layer):
    """An operator's `adjoint` or `pseudo_inverse` as a layer."""

    def __init__(self, operator: Operator, method: str = "adjoint", **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        validation.validate_choice("method", method, ("adjoint", "pseudo_inverse"))
        self.operator, self.method = operator, method
        self.built = True

    @override
    def call(self, measurements: tf.Tensor) -> tf.Tensor:
        return getattr(self.operator, self.method)(measurements)

    @override
    def get_config(self) -> dict[str, Any]:
        operator = keras.saving.serialize_keras_object(self.operator)
        return {"name": self.name, "operator": operator, "method": self.method}

    @classmethod
    @override
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**_deserialize_operator(config))
