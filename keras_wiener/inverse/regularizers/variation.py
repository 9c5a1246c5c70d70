"""Total variation and its second-order relatives."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import ClassVar, override

import tensorflow as tf

from keras_wiener import validation
from keras_wiener.backend import Size, get_shape
from keras_wiener.inverse import linear

# A vector at every pixel, as one tensor of the images' shape per component.
Field = list[tf.Tensor]
# TGV's vector field is stored in this unit, which shortens its steps: gradients are smaller than
# pixel values.
_AUXILIARY_UNIT = 0.35


@dataclasses.dataclass(frozen=True)
class Variation:
    """A sum over pixels of the norms of vector fields Kx, minimized over any auxiliary variables.

    K is linear in the image and the auxiliary variables. Differences do not cross the image's
    boundary. Each norm includes the channels, so that colors, or real and imaginary parts, share
    their edges.
    """

    weight: float | None = None
    axis_weights: Sequence[float] | None = None

    noise_factor: ClassVar[float]
    derivative_order: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.weight is not None:
            object.__setattr__(self, "weight", validation.validate_float("weight", self.weight))
        if self.axis_weights is not None:
            factors = tuple(
                validation.validate_float("axis_weights", value) for value in self.axis_weights
            )
            if not any(factors):
                raise validation.make_argument_error("axis_weights", "a value above 0", factors)
            object.__setattr__(self, "axis_weights", factors)

    def compute_default_weight(
        self, noise_std: tf.Tensor, image_shape: Sequence[Size]
    ) -> tf.Tensor:
        """Return the default weight for noise e, given the standard deviation of Aᵀe."""
        # The norm of the noise at a pixel grows as the square root of the channel count.
        return self.noise_factor * math.sqrt(image_shape[-1]) * noise_std

    @property
    def gain(self) -> float:
        """The factor by which `axis_weights` scale K."""
        return max(self.axis_weights or [1.0]) ** self.derivative_order

    def initialize_auxiliaries(self, images: tf.Tensor) -> list[tf.Tensor]:
        """Return the initial values of the auxiliary variables."""
        return []

    def compute_fields(self, variables: Sequence[tf.Tensor]) -> list[Field]:
        """Apply K to `variables`: the images, followed by the auxiliary variables."""
        raise NotImplementedError

    def apply_adjoint(self, fields: list[Field], variables: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Apply Kᵀ to `fields`, which are 0 wherever K pads. `variables` give the shapes."""
        return linear.apply_adjoint(self.compute_fields, variables, fields)

    def estimate_squared_norm(self, images: tf.Tensor) -> float:
        """Return an upper bound for ‖K‖²."""
        raise NotImplementedError

    @property
    def radii(self) -> tuple[float, ...]:
        """The factor on each field's norm, which is the radius of its dual ball."""
        return (1.0,)

    def compute_density(self, fields: Sequence[Field]) -> tf.Tensor:
        """Return each pixel's contribution to R."""
        pairs = zip(self.radii, fields, strict=True)
        return tf.add_n([radius * tf.sqrt(compute_squared_norms(field)) for radius, field in pairs])

    def _get_axis_factors(self, images: tf.Tensor) -> dict[int, float]:
        rank = images.shape.rank - 2
        factors = self.axis_weights or (1.0,) * rank
        if len(factors) != rank:
            raise validation.make_argument_error(
                "axis_weights", f"{rank} values, one per axis", factors
            )
        active_factors = {
            axis: factor
            for axis, factor in enumerate(factors, 1)
            if factor and images.shape[axis] != 1
        }
        return active_factors or {1: 0.0}

    def _estimate_squared_gradient_norm(self, images: tf.Tensor) -> float:
        return 4 * sum(factor**2 for factor in self._get_axis_factors(images).values()) or 1.0

    def _compute_gradient(self, images: tf.Tensor) -> Field:
        """Each component is one shorter along its own axis."""
        return [
            _compute_difference(images, *axis_factor)
            for axis_factor in self._get_axis_factors(images).items()
        ]

    def _compute_symmetric_gradient(self, components: Field, images: tf.Tensor) -> Field:
        axes = list(zip(components, self._get_axis_factors(images).items(), strict=True))
        pure = [
            _pad_to_image(_compute_difference(component, *axis_factor), images, axis_factor[0])
            for component, axis_factor in axes
        ]
        # Each mixed derivative represents two entries of the matrix.
        mixed = [
            _pad_to_image(
                (_compute_difference(one, *second) + _compute_difference(other, *first))
                * math.sqrt(0.5),
                images,
            )
            for (one, first), (other, second) in itertools.combinations(axes, 2)
        ]
        return pure + mixed


@dataclasses.dataclass(frozen=True)
class TV(Variation):
    """Isotropic total variation, Σ |∇x|, over every spatial axis. It favors flat regions.

    Args:
        weight: The factor on R in ½‖Ax - y‖² + weight · R(x). Defaults to None, which derives it
            from the `noise_level` of `reconstruct`.
        axis_weights: A factor on the differences along each spatial axis; for a sequence, time is
            the first. 0 excludes an axis. Defaults to 1 for every axis.
    """

    noise_factor = 0.7

    @override
    def compute_fields(self, variables: Sequence[tf.Tensor]) -> list[Field]:
        images = variables[0]
        return [[_pad_to_image(part, images) for part in self._compute_gradient(images)]]

    @override
    def apply_adjoint(self, fields: list[Field], variables: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        # The negative divergence takes one pass, where automatic differentiation takes four.
        factors, rank = self._get_axis_factors(variables[0]), variables[0].shape.rank
        terms = []
        for component, (axis, factor) in zip(fields[0], factors.items(), strict=True):
            padded = tf.pad(component, [[int(index == axis), 0] for index in range(rank)])
            term = tf.slice(padded, [0] * rank, get_shape(component)) - component
            terms.append(term if factor == 1 else term * factor)
        return [tf.add_n(terms)]

    @override
    def estimate_squared_norm(self, images: tf.Tensor) -> float:
        return self._estimate_squared_gradient_norm(images)


@dataclasses.dataclass(frozen=True)
class SecondOrderTV(Variation):
    """Σ |∇²x|, with the Frobenius norm. It favors linear ramps, and softens edges.

    Args:
        weight: The factor on R in ½‖Ax - y‖² + weight · R(x). Defaults to None, which derives it
            from the `noise_level` of `reconstruct`.
        axis_weights: A factor on the differences along each spatial axis; for a sequence, time is
            the first. 0 excludes an axis. Defaults to 1 for every axis.
    """

    noise_factor = 0.4
    derivative_order = 2

    @override
    def compute_fields(self, variables: Sequence[tf.Tensor]) -> list[Field]:
        return [
            self._compute_symmetric_gradient(self._compute_gradient(variables[0]), variables[0])
        ]

    @override
    def estimate_squared_norm(self, images: tf.Tensor) -> float:
        return self._estimate_squared_gradient_norm(images) ** 2


@dataclasses.dataclass(frozen=True)
class TGV(Variation):
    """Total generalized variation: the minimum of Σ |∇x - w| + ratio · Σ |Ew| over vector fields w.

    E is the symmetrized gradient. It keeps both edges and ramps, and tends to TV as `ratio` grows.

    Args:
        weight: The factor on R in ½‖Ax - y‖² + weight · R(x). Defaults to None, which derives it
            from the `noise_level` of `reconstruct`.
        axis_weights: A factor on the differences along each spatial axis; for a sequence, time is
            the first. 0 excludes an axis. Defaults to 1 for every axis.
        ratio: The factor on the second-order term. Defaults to 2.
    """

    ratio: float = 2.0

    noise_factor = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "ratio", validation.validate_float("ratio", self.ratio, positive=True)
        )

    @property
    def radii(self) -> tuple[float, ...]:
        return 1.0, self.ratio * _AUXILIARY_UNIT

    @override
    def initialize_auxiliaries(self, images: tf.Tensor) -> list[tf.Tensor]:
        return [tf.zeros_like(component) for component in self._compute_gradient(images)]

    @override
    def compute_fields(self, variables: Sequence[tf.Tensor]) -> list[Field]:
        images, *auxiliaries = variables
        pairs = zip(self._compute_gradient(images), auxiliaries, strict=True)
        first_order = [
            _pad_to_image(component - _AUXILIARY_UNIT * auxiliary, images)
            for component, auxiliary in pairs
        ]
        return [first_order, self._compute_symmetric_gradient(auxiliaries, images)]

    @override
    def estimate_squared_norm(self, images: tf.Tensor) -> float:
        bound = self._estimate_squared_gradient_norm(images)
        return bound + _AUXILIARY_UNIT * math.sqrt(bound) + _AUXILIARY_UNIT**2


def compute_squared_norms(field: Field) -> tf.Tensor:
    """Return the sum of squares over components and channels, with a channel axis of size 1."""
    squares = tf.add_n([tf.square(component) for component in field])
    return squares if squares.shape[-1] == 1 else tf.reduce_sum(squares, -1, keepdims=True)


def _compute_difference(values: tf.Tensor, axis: int, factor: float) -> tf.Tensor:
    # `tf.slice` and its gradient copy contiguous blocks, which is faster than strided indexing.
    shorter = [size - (index == axis) for index, size in enumerate(get_shape(values))]
    first = [0] * values.shape.rank
    second = [int(index == axis) for index in range(values.shape.rank)]
    difference = tf.slice(values, second, shorter) - tf.slice(values, first, shorter)
    return difference if factor == 1 else difference * factor


def _pad_to_image(
    values: tf.Tensor, images: tf.Tensor, centered_axis: int | None = None
) -> tf.Tensor:
    """Append zeros up to the images' shape; on `centered_axis`, one of them goes in front."""
    missing = [
        image_size - size
        for image_size, size in zip(get_shape(images), get_shape(values), strict=True)
    ]
    margins = [
        [1, count - 1] if axis == centered_axis else [0, count]
        for axis, count in enumerate(missing)
    ]
    return tf.pad(values, [[0, 0], *margins[1:-1], [0, 0]])
