"""The interface between the iteration loop and an optimization algorithm."""

from typing import Any, ClassVar, Protocol

import tensorflow as tf

from keras_wiener.inverse.solvers.problem import Problem

# `tolerance` is compared with this multiple of the largest relative error in the optimality
# conditions. It is a typical step size, so the product is comparable to an iteration's update
# divided by the image's standard deviation.
RESIDUAL_SCALE = 0.02


class Solver[State](Protocol):
    """An algorithm that minimizes a `Problem`. Every tensor of `State` has a row per image.

    Attributes:
        default_tolerance: The default of `reconstruct`'s `tolerance`.
        default_max_iterations: The default of its `max_iterations`.
        max_batch_elements: Larger batches are split, on a CPU.
    """

    default_tolerance: ClassVar[float]
    default_max_iterations: ClassVar[int]
    max_batch_elements: ClassVar[int]

    def __init__(self, problem: Problem, regularizer: Any) -> None: ...

    def initialize_state(self, images: tf.Tensor) -> State:
        """Return the state that starts from normalized `images`."""

    def run_iterations(
        self, state: State, count: tf.Tensor, completed: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        """Take `count` steps after `completed` earlier ones.

        Returns:
            The new state, and each image's largest relative error in the optimality conditions.
        """

    def get_images(self, state: State) -> tf.Tensor:
        """Return the current estimate, normalized and feasible."""

    def compute_penalty(self, state: State) -> tf.Tensor:
        """Return R of each image, divided by the problem's scale."""
