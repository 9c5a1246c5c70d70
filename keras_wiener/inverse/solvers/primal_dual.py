"""The primal-dual hybrid gradient method (PDHG) of Chambolle and Pock, for the variations.

It minimizes f(x) / λ + Σ |Kx| with f(x) = ½‖Ax - y‖². Dividing by λ keeps every variable bounded
as λ → 0, where the data term becomes a constraint. With dual variables p for Kx and q for Ax, and
v = Aᵀq, one iteration is

    p ← relax(p, project(p + σ K x̄))              onto |p| <= radius at each pixel
    v ← relax(v, (v + σ_v ∇f(x̄)) / (1 + σ_v λ))
    x ← relax(x, x⁺)                              where x⁺ = (x + x̄) / 2 from the last iteration
    x⁺ = project(x - τ (Kᵀp + v))                 onto the feasible images
    x̄ ← 2x⁺ - x

with relax(a, b) = a + 1.8 (b - a). It converges if τ (σ ‖K‖² + σ_v ‖A‖²) < 1. At a minimizer,

    Kᵀp + v = 0  (stationarity),    λv = ∇f(x)  (data),    Σ |Kx| = <p, Kx>  (complementarity).
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, override

import tensorflow as tf

from keras_wiener.backend import compilation, get_shape
from keras_wiener.inverse import linear
from keras_wiener.inverse.regularizers.variation import Field, Variation, compute_squared_norms
from keras_wiener.inverse.solvers.problem import Problem

_RELAXATION = 1.8
# For a large λ, the initial τ is proportional to it, or the data term would act too slowly.
_MIN_TAU_PER_WEIGHT = 0.02
# The range of τ as multiples of its initial value, and the iteration count that halves its rate of
# adaptation.
_TAU_RANGE = (0.04, 100.0)
_ADAPTATION_HALF_LIFE = 50
# Added to the mean of |Kx| in the relative complementarity gap, since a minimizer may be flat.
_GAP_FLOOR = 0.02
# The data condition is relative to λ, plus this fraction of τ so that it has a limit as λ → 0. It
# is small because AᵀA attenuates errors along weak singular vectors.
_CONSTRAINT_FLOOR = 0.2


class State(NamedTuple):
    """`x` and `x_bar` hold the images, followed by the regularizer's auxiliary variables."""

    x: list[tf.Tensor]
    x_bar: list[tf.Tensor]
    p: list[Field]
    v: tf.Tensor
    tau: tf.Tensor


class PrimalDual:
    """The `Solver` for any operator."""

    default_tolerance: ClassVar[float] = 1e-4
    default_max_iterations: ClassVar[int] = 10_000
    max_batch_elements: ClassVar[int] = 2**20

    _INITIAL_TAU = 0.025
    # τσ‖K‖², and also τσ_v‖A‖².
    _STEP_PRODUCT = 0.495

    def __init__(self, problem: Problem, regularizer: Variation) -> None:
        self._problem, self._regularizer = problem, regularizer
        self._weight = problem.data.weight
        self._norm = problem.operator.norm()
        # The root of the mean eigenvalue of AᵀA.
        self._rms_gain = problem.operator.noise_gain()

    def initialize_state(self, images: tf.Tensor) -> State:
        x = [images, *self._regularizer.initialize_auxiliaries(images)]
        p = tf.nest.map_structure(tf.zeros_like, self._regularizer.compute_fields(x))
        return State(x, x, p, self._initialize_data_dual(images), self._compute_initial_tau())

    def get_images(self, state: State) -> tf.Tensor:
        return self._get_variables(state)[0]

    def compute_penalty(self, state: State) -> tf.Tensor:
        fields = self._regularizer.compute_fields(self._get_variables(state))
        return linear.sum_per_sample(self._regularizer.compute_density(fields))

    def run_iterations(
        self, state: State, count: tf.Tensor, completed: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        tau, sigma = self._compute_step_sizes(state)
        sigma_v = self._STEP_PRODUCT / (state.tau * self._norm**2)
        shrink = compilation.broadcast_before_loop(1 / (1 + sigma_v * self._weight), state.v)
        gain = shrink * sigma_v

        @compilation.compile_with_xla
        def update_variables(state: State, gradient: tf.Tensor) -> State:
            v = _relax_variables(state.v, shrink * state.v + gain * gradient)
            return self._update_p_and_x(state._replace(v=v), tau, sigma, lambda x: x - tau * v)

        def step(carry: tuple[State, tf.Tensor]) -> tuple[State, tf.Tensor]:
            gradient = self._problem.compute_data_gradient(carry[0].x_bar[0])
            return update_variables(carry[0], gradient), gradient

        @compilation.compile_with_xla
        def check_state(previous: State, state: State, gradient: tf.Tensor) -> Any:
            images, limit_descent = self.get_images(state), self._problem.limit_descent
            mismatch = (gradient - self._weight * state.v) / self._rms_gain**2
            reference = self._weight / self._rms_gain**2 + _CONSTRAINT_FLOOR * state.tau
            reference *= self._regularizer.gain
            data_error = _compute_rms([limit_descent(images, mismatch)]) / tf.minimum(reference, 1)
            error = self._measure_optimality(
                state, lambda descent: limit_descent(images, descent + tau * state.v)
            )
            error = tf.maximum(error, data_error)
            return self._update_tau(previous, state, completed + count), error

        # The check reuses the last gradient, since x̄ converges to the minimizer too.
        result, gradient = linear.repeat_step(step, (state, state.v), count)
        tau_next, error = check_state(state, result, gradient)
        return result._replace(tau=tau_next), error

    def _get_variables(self, state: State) -> list[tf.Tensor]:
        """Return x⁺. The projection only removes rounding error."""
        images, *auxiliaries = _relax_variables(state.x, state.x_bar, 0.5)
        return [self._problem.project_to_feasible_set(images), *auxiliaries]

    def _update_p_and_x(
        self,
        state: State,
        tau: tf.Tensor,
        sigma: tf.Tensor,
        apply_data_term: Callable[[tf.Tensor], tf.Tensor],
    ) -> State:
        regularizer = self._regularizer
        ascent = regularizer.compute_fields([sigma * u for u in state.x_bar])
        p = self._project_duals(tf.nest.map_structure(tf.add, state.p, ascent))
        p = _relax_variables(state.p, p)
        x = _relax_variables(state.x, state.x_bar, _RELAXATION / 2)
        descent = regularizer.apply_adjoint(p, x)
        x_next = [u - tau * change for u, change in zip(x, descent, strict=True)]
        x_next[0] = self._problem.project_to_feasible_set(apply_data_term(x_next[0]))
        # Carrying x̄ in the state keeps XLA from recomputing it for each neighboring pixel.
        x_bar = [2 * new - old for old, new in zip(x, x_next, strict=True)]
        return state._replace(x=x, x_bar=x_bar, p=p)

    def _project_duals(self, p: list[Field]) -> list[Field]:
        factors = [
            tf.math.rsqrt(tf.maximum(compute_squared_norms(field), radius**2)) * radius
            for field, radius in zip(p, self._regularizer.radii, strict=True)
        ]
        return [[factor * part for part in field] for field, factor in zip(p, factors, strict=True)]

    def _measure_optimality(
        self, state: State, compute_image_update: Callable[[tf.Tensor], tf.Tensor]
    ) -> tf.Tensor:
        """Return the larger of the relative errors in stationarity and in complementarity.

        `compute_image_update` maps τKᵀp to x - x⁺, by adding the data term and the constraint.
        """
        regularizer = self._regularizer
        x, p = self._get_variables(state), self._project_duals(state.p)
        subgradient = regularizer.apply_adjoint(p, x)
        image_part = compute_image_update(state.tau * subgradient[0]) / state.tau
        # Kᵀp is bounded by the dual radius and, for a large λ, by the size of ∇f / λ.
        reference = tf.minimum(self._rms_gain**2 / self._weight, regularizer.gain)
        stationarity = _compute_rms([image_part, *subgradient[1:]]) / reference

        fields = regularizer.compute_fields(x)
        products = tf.nest.flatten(tf.nest.map_structure(tf.multiply, p, fields))
        density = regularizer.compute_density(fields)
        gap = density - tf.reduce_sum(tf.add_n(products), -1, keepdims=True)
        penalty = _average_elements(density) + _GAP_FLOOR * regularizer.gain
        return tf.maximum(stationarity, _average_elements(gap) / penalty)

    def _update_tau(self, previous: State, state: State, iteration: tf.Tensor) -> tf.Tensor:
        """Move τ toward the value at which primal and dual updates are equal in PDHG's metric.

        This is the primal weight of Applegate et al. (2021), at a decaying rate.
        """
        change = tf.nest.map_structure(tf.subtract, state, previous)
        squared_norm = self._regularizer.estimate_squared_norm(state.x[0])
        dual_energy = squared_norm * _average_elements(
            tf.add_n([tf.square(part) for part in tf.nest.flatten(change.p)])
        )
        dual_energy += (_compute_rms([change.v]) * self._norm / self._rms_gain) ** 2
        target = _compute_rms(change.x) * tf.math.rsqrt(dual_energy / self._STEP_PRODUCT)
        ratio = tf.where(dual_energy > 0, tf.clip_by_value(target / state.tau, 0.1, 10), 1)
        rate = 0.5 / (1 + tf.cast(iteration, ratio.dtype) / _ADAPTATION_HALF_LIFE)
        lower, upper = (factor * self._compute_initial_tau() for factor in _TAU_RANGE)
        return tf.clip_by_value(state.tau * ratio**rate, lower, upper)

    def _compute_initial_tau(self) -> tf.Tensor:
        minimum = _MIN_TAU_PER_WEIGHT * self._weight / (self._norm * self._rms_gain)
        return tf.maximum(minimum, self._INITIAL_TAU / self._regularizer.gain)

    def _compute_step_sizes(self, state: State) -> tuple[tf.Tensor, tf.Tensor]:
        sigma = self._STEP_PRODUCT / state.tau / self._regularizer.estimate_squared_norm(state.x[0])
        if state.x[1:]:  # Auxiliary variables have other shapes than the images.
            return state.tau, sigma
        return (
            compilation.broadcast_before_loop(state.tau, state.x[0]),
            compilation.broadcast_before_loop(sigma, state.x[0]),
        )

    def _initialize_data_dual(self, images: tf.Tensor) -> tf.Tensor:
        return tf.zeros_like(images)


class DiagonalPrimalDual(PrimalDual):
    """The `Solver` for a diagonal AᵀA = D, where the proximal map of f replaces v:

        x⁺ = project((λ (x - τ Kᵀp) + τ Aᵀy) / (λ + τD))

    The loop then contains no operator, so XLA compiles all of it.
    """

    _INITIAL_TAU = 0.05
    _STEP_PRODUCT = 0.99

    @override
    def run_iterations(
        self, state: State, count: tf.Tensor, completed: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        problem = self._problem

        @compilation.compile_with_xla
        def iterate_and_check(state: State, backprojection: tf.Tensor) -> Any:
            tau, sigma = self._compute_step_sizes(state)
            diagonal = tf.constant(problem.operator.get_gram_diagonal(), tau.dtype)
            denominator = self._weight + state.tau * diagonal
            shrink = tf.where(diagonal > 0, self._weight / denominator, 1)
            shrink = compilation.broadcast_before_loop(shrink, backprojection)
            shift = tf.math.divide_no_nan(state.tau, denominator) * backprojection

            def step(state: State) -> State:
                return self._update_p_and_x(state, tau, sigma, lambda x: shrink * x + shift)

            result = linear.repeat_step(step, state, count)
            images = self.get_images(result)
            error = self._measure_optimality(
                result,
                lambda descent: problem.limit_descent(
                    images, images - shrink * (images - descent) - shift
                ),
            )
            return result._replace(tau=self._update_tau(state, result, completed + count)), error

        return iterate_and_check(state, problem.operator.backward(problem.data.measurements))

    @override
    def _initialize_data_dual(self, images: tf.Tensor) -> tf.Tensor:
        return tf.zeros_like(self._weight)


def _relax_variables(current: Any, proposed: Any, factor: float = _RELAXATION) -> Any:
    return tf.nest.map_structure(lambda old, new: old + factor * (new - old), current, proposed)


def _compute_rms(parts: list[tf.Tensor]) -> tf.Tensor:
    """Return the norm of all parts together per image, over the root of the first part's size."""
    energy = tf.add_n([_sum_elements(tf.square(part)) for part in parts])
    return tf.sqrt(energy / _count_elements(parts[0]))


def _average_elements(values: tf.Tensor) -> tf.Tensor:
    return _sum_elements(values) / _count_elements(values)


def _count_elements(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_prod(tf.shape(values)[1:]), values.dtype)


def _sum_elements(values: tf.Tensor) -> tf.Tensor:
    """Sum each image as a matrix product, which XLA runs six times faster than a reduction."""
    batch, *sizes = get_shape(values)
    size = math.prod(sizes)
    # With a single row of ones, XLA would turn the product back into a reduction.
    ones = tf.ones([2, size], values.dtype)
    sums = tf.matmul(ones, tf.reshape(values, [batch, size]), transpose_b=True)[0]
    return linear.expand_per_sample(sums, values)
