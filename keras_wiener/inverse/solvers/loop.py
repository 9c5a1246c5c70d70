"""Runs a solver until each image has converged, eagerly or inside the caller's graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_wiener.backend import compilation
from keras_wiener.batching import compute_batch_size
from keras_wiener.inverse import linear
from keras_wiener.inverse.data_terms import WienerDataTerm
from keras_wiener.inverse.operators.base import Operator
from keras_wiener.inverse.regularizers.adversarial import AdversarialRegularizer
from keras_wiener.inverse.regularizers.variation import Variation
from keras_wiener.inverse.solvers.accelerated_gradient import AcceleratedGradient
from keras_wiener.inverse.solvers.primal_dual import DiagonalPrimalDual, PrimalDual
from keras_wiener.inverse.solvers.problem import NormalizedData, Problem, normalize_data
from keras_wiener.inverse.solvers.protocol import RESIDUAL_SCALE, Solver

type Regularizer = Variation | AdversarialRegularizer

CHECK_INTERVAL = 10
# Small batches run several checks per graph call. Ctrl-C takes effect between calls.
_ELEMENTS_PER_CALL = 2**17


class Estimate(NamedTuple):
    """The result so far, with a row per image. The rows of converged images no longer change.

    Attributes:
        images: In the caller's units.
        residual: The optimality measure that is compared with the tolerance.
        iterations: The number of iterations taken.
        filters: A list of the Wiener data term's filters, or an empty one.
    """

    images: tf.Tensor
    residual: tf.Tensor
    iterations: tf.Tensor
    filters: list[tf.Tensor]


class LoopState(NamedTuple):
    estimate: Estimate
    data: NormalizedData
    solver_state: Any


class SolverLoop:
    """The graphs of one kind of problem. Measurements, weights and limits are their inputs."""

    def __init__(
        self,
        operator: Operator,
        regularizer: Regularizer,
        nonnegative: bool,
        data_term: WienerDataTerm | None,
    ) -> None:
        self.operator, self._regularizer = operator, regularizer
        self._nonnegative, self._data_term = nonnegative, data_term
        self.solver_class: type[Solver]
        if isinstance(regularizer, AdversarialRegularizer):
            self.solver_class = AcceleratedGradient
        elif data_term or operator.get_gram_diagonal() is None:
            self.solver_class = PrimalDual
        else:
            self.solver_class = DiagonalPrimalDual
        self._initialize = _trace_without_gradient(self._initialize_state)
        self._iterate = _trace_without_gradient(self._iterate_until_converged)
        self.measure = _trace_without_gradient(self._measure_objective)

    def solve_batch(
        self,
        measurements: tf.Tensor,
        weight: tf.Tensor,
        initial: list[tf.Tensor],
        tolerance: float,
        max_iterations: int,
        callback: Callable[[LoopState], None] | None = None,
    ) -> Estimate:
        """Iterate from the images in the list `initial`, or from the default if it is empty.

        `weight` has shape `(batch,)`. `callback` is called at every convergence check.
        """
        state = self._initialize(measurements, weight, *initial)
        threshold = tf.constant(tolerance, weight.dtype)
        if not tf.executing_eagerly():
            return self._iterate(state, threshold, tf.constant(max_iterations)).estimate
        shape = state.estimate.images.shape
        stride = CHECK_INTERVAL * (1 if callback else compute_batch_size(shape, _ELEMENTS_PER_CALL))
        for completed in range(0, max_iterations, stride):
            limit = tf.constant(min(completed + stride, max_iterations))
            state = self._iterate(state, threshold, limit)
            if callback:
                callback(state)
            if not (state.estimate.residual.numpy() > threshold.numpy()).any():
                break
        return state.estimate

    def _build_solver(self, data: NormalizedData, filters: Any) -> tuple[Problem, Solver]:
        problem = Problem(self.operator, self._nonnegative, self._data_term, data, *filters)
        return problem, self.solver_class(problem, self._regularizer)

    def _initialize_state(
        self, measurements: tf.Tensor, weight: tf.Tensor, initial: tf.Tensor | None = None
    ) -> LoopState:
        # The Wiener filters also act on the offset's measurements, so those cannot be subtracted.
        data, images = normalize_data(
            self.operator, measurements, weight, initial, remove_offset=not self._data_term
        )
        filters = [self._data_term.make_identity_filters(measurements)] if self._data_term else []
        _, solver = self._build_solver(data, filters)
        zeros = tf.zeros_like(weight)
        # The first check replaces every row of the estimate.
        estimate = Estimate(images, zeros + float("inf"), tf.cast(zeros, tf.int32), filters)
        return LoopState(estimate, data, solver.initialize_state(images))

    def _iterate_until_converged(
        self, state: LoopState, tolerance: tf.Tensor, max_iterations: tf.Tensor
    ) -> LoopState:
        def is_active(estimate: Estimate) -> tf.Tensor:
            # A residual of NaN stops an image too.
            return (estimate.residual > tolerance) & (estimate.iterations < max_iterations)

        def step(estimate: Estimate, solver_state: Any) -> Any:
            completed = tf.reduce_max(estimate.iterations)
            count = tf.minimum(CHECK_INTERVAL, max_iterations - completed)
            problem, solver = self._build_solver(state.data, estimate.filters)
            next_state, error = solver.run_iterations(solver_state, count, completed)
            filters = estimate.filters
            if self._data_term:
                images = solver.get_images(next_state)
                predicted = self.operator.forward(images)
                filters = [self._data_term.estimate_filters(predicted, state.data.measurements)]
                # The solver's error assumes fixed filters. Alternating with their estimate is a
                # fixed-point iteration, whose residual is the change that new filters cause.
                change = tf.square(images - solver.get_images(solver_state))
                drift = tf.sqrt(linear.average_per_sample(change)) / tf.cast(count, images.dtype)
                error = tf.maximum(error, drift / RESIDUAL_SCALE)

            @compilation.compile_with_xla
            def update_active_rows(next_state: Any) -> Estimate:
                images = problem.restore_units(solver.get_images(next_state))
                residual = RESIDUAL_SCALE * tf.reshape(error, [-1])
                return tf.nest.map_structure(
                    lambda new, old: tf.where(linear.expand_per_sample(mask, new), new, old),
                    Estimate(images, residual, estimate.iterations + count, filters),
                    estimate,
                )

            mask = is_active(estimate)
            merged = update_active_rows(next_state)
            return linear.restore_static_shapes((estimate, solver_state), (merged, next_state))

        estimate, solver_state = tf.while_loop(
            lambda estimate, _: tf.reduce_any(is_active(estimate)),
            step,
            (state.estimate, state.solver_state),
        )
        return LoopState(estimate, state.data, solver_state)

    def _measure_objective(self, state: LoopState) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the objective and ‖Ax - y‖ of each image, in the caller's units."""
        problem, solver = self._build_solver(state.data, state.estimate.filters)
        residual = problem.compute_data_residual(solver.get_images(state.solver_state))
        scale = tf.reshape(state.data.scale, [-1])
        misfit = scale * tf.reshape(linear.compute_sample_norms(residual), [-1])
        penalty = tf.reshape(state.data.weight * solver.compute_penalty(state.solver_state), [-1])
        return misfit**2 / 2 + scale**2 * penalty, misfit


def _trace_without_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a caller's tape from differentiating the loop, through inputs or through variables."""

    def call_detached(*arguments: Any) -> Any:
        outputs = function(*tf.nest.map_structure(tf.stop_gradient, arguments))
        return tf.nest.map_structure(tf.stop_gradient, outputs)

    return compilation.trace_when_eager(call_detached)
