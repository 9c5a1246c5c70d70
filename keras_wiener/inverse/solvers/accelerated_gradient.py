"""Accelerated projected gradient descent, for learned regularizers.

It minimizes F(x) = f(x) + <b, x> + μ R(x) with f(x) = ½‖Ax - y‖². After k iterations of momentum,

    x⁺ = project(z - ∇F(z) / L)
    z⁺ = x⁺ + k / (k + 3) · (x⁺ - x)

L tracks the curvature between successive gradients, and k restarts from 0 when the momentum
increases F (O'Donoghue and Candès). Each image has its own L and k.

For ordinary weights, μ = λ and b = 0. With a λ near 0, R would act too slowly, so μ is bounded from
below and the method of multipliers corrects the difference: b⁺ = (1 - λ / μ) (∇f(x) + b). Its fixed
point satisfies ∇f + λ∇R = 0, and at λ = 0 minimizes R subject to the data.
"""

from typing import ClassVar, NamedTuple

import tensorflow as tf

from keras_wiener.inverse import linear
from keras_wiener.inverse.regularizers.adversarial import AdversarialRegularizer
from keras_wiener.inverse.regularizers.critics import compute_sqrt_size
from keras_wiener.inverse.solvers.problem import Problem

_LIPSCHITZ_DECAY = 0.95
# The lower bound on μ, relative to the norm of ∇f for an error of one standard deviation.
_MIN_RELATIVE_WEIGHT = 0.05


class State(NamedTuple):
    """`previous_gradient` is that of f + μR at `previous_z`."""

    x: tf.Tensor
    z: tf.Tensor
    b: tf.Tensor
    lipschitz: tf.Tensor
    momentum_count: tf.Tensor
    previous_z: tf.Tensor
    previous_gradient: tf.Tensor


class AcceleratedGradient:
    """The `Solver` for a differentiable regularizer whose gradient has a norm of about 1."""

    default_tolerance: ClassVar[float] = 1e-3
    default_max_iterations: ClassVar[int] = 1000
    # Small, so that the critic's features stay in the CPU's cache.
    max_batch_elements: ClassVar[int] = 2**16

    def __init__(self, problem: Problem, regularizer: AdversarialRegularizer) -> None:
        self._problem, self._regularizer = problem, regularizer
        self._min_lipschitz = 1.5 * problem.operator.norm() ** 2

    def initialize_state(self, images: tf.Tensor) -> State:
        x = self._problem.project_to_feasible_set(images)
        zero = tf.zeros_like(self._problem.data.weight)
        return State(x, x, tf.zeros_like(x), zero + 2 * self._min_lipschitz, zero, x, x)

    def get_images(self, state: State) -> tf.Tensor:
        return state.x

    def compute_penalty(self, state: State) -> tf.Tensor:
        scores = tf.cast(self._regularizer(self._problem.restore_units(state.x)), state.x.dtype)
        return linear.expand_per_sample(scores, state.x) / self._problem.data.scale

    def run_iterations(
        self, state: State, count: tf.Tensor, completed: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        problem, weight = self._problem, self._problem.data.weight
        squared_gain = problem.operator.noise_gain() ** 2
        data_gradient_norm = squared_gain * compute_sqrt_size(state.x)
        mu = tf.maximum(weight, _MIN_RELATIVE_WEIGHT * data_gradient_norm)

        def step(carry: tuple[State, tf.Tensor]) -> tuple[State, tf.Tensor]:
            state, projected_gradient = self._take_step(carry[0], mu)
            return state, carry[1] + projected_gradient

        state, total = linear.repeat_step(step, (state, tf.zeros_like(state.x)), count)
        # The mean, unlike a single gradient, also vanishes at a kink of a non-smooth critic.
        mean_gradient = total / tf.cast(count, total.dtype)
        stationarity = linear.compute_sample_norms(mean_gradient)

        b_next = (1 - weight / mu) * (problem.compute_data_gradient(state.x) + state.b)
        violation = problem.limit_descent(state.x, (b_next - state.b) / squared_gain)
        data_error = squared_gain * linear.compute_sample_norms(violation)
        # The multiplier is updated only once the inner problem is solved to its accuracy.
        state = state._replace(b=tf.where(stationarity <= data_error, b_next, state.b))
        return state, tf.maximum(stationarity, data_error) / tf.minimum(mu, data_gradient_norm)

    def _take_step(self, state: State, mu: tf.Tensor) -> tuple[State, tf.Tensor]:
        """Return the next state, and the part of ∇F(z) that the constraint does not cancel."""
        problem, z = self._problem, state.z
        gradient = problem.compute_data_gradient(z)
        gradient += mu * self._regularizer.gradient(problem.restore_units(z))
        curvature = tf.math.divide_no_nan(
            linear.compute_sample_norms(gradient - state.previous_gradient),
            linear.compute_sample_norms(z - state.previous_z),
        )
        lipschitz = tf.maximum(curvature, _LIPSCHITZ_DECAY * state.lipschitz)
        lipschitz = tf.maximum(lipschitz, self._min_lipschitz)
        descent = problem.limit_descent(z, (gradient + state.b) / lipschitz)
        x = problem.project_to_feasible_set(z - descent)
        is_ascending = linear.sum_per_sample(descent * (x - state.x)) > 0
        k = tf.where(is_ascending, tf.zeros_like(lipschitz), state.momentum_count)
        z_next = x + k / (k + 3) * (x - state.x)
        return State(x, z_next, state.b, lipschitz, k + 1, z, gradient), lipschitz * descent
