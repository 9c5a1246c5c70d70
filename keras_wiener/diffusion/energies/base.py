"""The interface between the sampler and an energy. Signals are `(batch, channels, *spatial)`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from keras_wiener.diffusion.schedules import Schedule


@dataclasses.dataclass(frozen=True)
class ReferenceStatistics:
    """Statistics of the weighted references, from which an energy takes its scales.

    Attributes:
        count: The number of distinct references with a positive weight.
        total_weight: The sum of the weights.
        spacing: The median nearest-neighbor distance.
        rms_norm: The root mean square of the references' norms.
    """

    count: int
    total_weight: float
    spacing: float
    rms_norm: float


class BoundEnergy(Protocol):
    """An energy over a fixed set of references."""

    @property
    def batch_size(self) -> int:
        """The number of chains to run at a time."""

    def compute_constants(self, statistics: ReferenceStatistics) -> np.ndarray:
        """Return the values that depend on `statistics`. As inputs, they cause no retracing."""

    def make_schedule(
        self, statistics: ReferenceStatistics, steps: int | None, metropolis: bool
    ) -> Schedule:
        """Return the default schedule."""

    def prepare_weights(
        self, log_weights: tf.Tensor, known: tf.Tensor, mask: tf.Tensor, temperature: tf.Tensor
    ) -> tf.Tensor:
        """Return the `weights` of `__call__`, for chains that equal `known` under `mask`."""

    def __call__(
        self, signals: tf.Tensor, temperature: tf.Tensor, weights: tf.Tensor, constants: tf.Tensor
    ) -> tf.Tensor:
        """Return the energy of each signal. It is differentiable once."""

    def compute_pairwise_energies(
        self, signals: tf.Tensor, temperature: float, constants: tf.Tensor
    ) -> tf.Tensor:
        """Return the energy of each signal under each single reference, `(batch, references)`."""


def attach_gradient(
    compute_value_and_gradient: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    signals: tf.Tensor,
) -> tf.Tensor:
    """Return the function's value at `signals`, with its second result as the custom gradient."""
    value, gradient = compute_value_and_gradient(tf.stop_gradient(signals))

    @tf.custom_gradient
    def get_value(_: tf.Tensor) -> tuple[tf.Tensor, Any]:
        per_signal = (slice(None), *[None] * (signals.shape.rank - 1))
        return tf.identity(value), lambda upstream: upstream[per_signal] * gradient

    return get_value(signals)
