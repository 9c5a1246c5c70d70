"""`reconstruct`: validates the input, selects the weight, runs a solver and reports the result."""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from keras_wiener import backend, validation
from keras_wiener.backend import TensorLike, compilation, get_shape
from keras_wiener.batching import compute_batch_size, split_batches
from keras_wiener.errors import DivergenceError
from keras_wiener.inverse.data_terms import WienerDataTerm
from keras_wiener.inverse.operators.base import Operator
from keras_wiener.inverse.operators.real_view import RealView, to_channels
from keras_wiener.inverse.regularizers.adversarial import AdversarialRegularizer
from keras_wiener.inverse.regularizers.variation import Variation
from keras_wiener.inverse.solvers import guards
from keras_wiener.inverse.solvers.history import History, assemble_curves
from keras_wiener.inverse.solvers.loop import (
    CHECK_INTERVAL,
    Estimate,
    LoopState,
    Regularizer,
    SolverLoop,
)

_GPU_BATCH_FACTOR = 16
_DIVERGENCE_MESSAGE = (
    "The reconstruction diverged. Check that the operator is linear and its adjoint exact, or "
    "lower a learned regularizer's `weight`."
)


@tf.autograph.experimental.do_not_convert
def reconstruct(
    operator: Operator,
    measurements: TensorLike,
    regularizer: Regularizer,
    *,
    noise_level: TensorLike | None = None,
    nonnegative: bool = False,
    data_term: WienerDataTerm | None = None,
    initial: TensorLike | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    progress: bool = False,
    return_history: bool = False,
) -> Any:
    """Minimize ½‖Ax - y‖² + weight · R(x), independently for each image of a batch.

    A weight of 0 gives the limit of small weights: among the images that fit the measurements
    best, the one with the least R.

    Args:
        operator: A.
        measurements: y, a batch.
        regularizer: R. Its `weight` is used if it has one.
        noise_level: The standard deviation of the noise in y's units, as one value or one per
            image; for complex y, that of the real part. It sets the weight if the regularizer has
            none. Defaults to None.
        nonnegative: Constrain x to be real and >= 0. Defaults to False.
        data_term: Replaces least squares. Defaults to None.
        initial: The initial images. Defaults to an estimate from the pseudo-inverse.
        tolerance: An image stops when the relative errors in its optimality conditions are below
            50 times this value. Defaults to 1e-4, and to 1e-3 for a learned regularizer.
        max_iterations: Defaults to 10,000, and to 1,000 for a learned regularizer. Reaching the
            default limit in an eager call gives a warning.
        progress: Show a progress bar. Defaults to False.
        return_history: Also return a `History`. Defaults to False.

    Returns:
        The images, or with `return_history` the images and a `History`. They have no gradient:
        evaluating one raises `tf.errors.InvalidArgumentError`.

    Raises:
        ValueError: An argument has the wrong shape, is out of range or is not finite.
        DivergenceError: The iteration overflowed. In a graph, errors that depend on tensor values
            are `tf.errors.InvalidArgumentError`, and under XLA the result is NaN.
    """
    loop = _get_loop(operator, _remove_weight(regularizer), bool(nonnegative), data_term)
    values = _read_measurements(operator, measurements)
    image_shape = loop.operator.get_image_shape(get_shape(values))
    initial_images = [] if initial is None else [_read_initial(operator, loop, initial, values)]
    if regularizer.weight is not None:
        weight = guards.read_per_image("weight", regularizer.weight, values)
    elif noise_level is not None:
        noise_std = guards.read_per_image("noise_level", noise_level, values)
        weight = regularizer.compute_default_weight(operator.noise_gain() * noise_std, image_shape)
    else:
        expected = "a value, or a regularizer with a `weight`"
        raise validation.make_argument_error("noise_level", expected, None)
    solver = loop.solver_class
    tolerance = validation.validate_float(
        "tolerance", solver.default_tolerance if tolerance is None else tolerance
    )
    limit = validation.validate_int(
        "max_iterations",
        solver.default_max_iterations if max_iterations is None else max_iterations,
    )

    inputs = [values, weight, *initial_images]
    if tf.executing_eagerly():
        estimate, records = _solve_eagerly(loop, inputs, tolerance, limit, progress, return_history)
    elif progress or return_history:
        raise ValueError("`progress` and `return_history` need an eager call.")
    else:
        estimate = loop.solve_batch(values, weight, initial_images, tolerance, limit)
    images = _finalize_images(loop, regularizer, estimate, inputs)
    if not tf.executing_eagerly():
        return images

    converged = estimate.residual.numpy() <= tolerance
    if max_iterations is None and not converged.all():
        warnings.warn(
            f"{np.sum(~converged)} images had not converged after {limit} iterations. "
            "Set `max_iterations`, or raise `tolerance`.",
            stacklevel=3,
        )
    if not return_history:
        return images
    iterations = estimate.iterations.numpy()
    objective, misfit, residual = assemble_curves(records, -(-iterations // CHECK_INTERVAL))
    filters = estimate.filters[0].numpy() if estimate.filters else None
    return images, History(
        weight.numpy(), iterations, converged, objective, misfit, residual, filters
    )


def _solve_eagerly(
    loop: SolverLoop,
    inputs: list[tf.Tensor],
    tolerance: float,
    max_iterations: int,
    progress: bool,
    keep_records: bool,
) -> tuple[Estimate, list[list[np.ndarray]]]:
    """Solve in batches of bounded size. Also return the records for `assemble_curves`."""
    image_count, *sample_shape = loop.operator.get_image_shape(get_shape(inputs[0]))
    factor = _GPU_BATCH_FACTOR if backend.is_gpu_available() else 1
    batch_size = compute_batch_size(sample_shape, loop.solver_class.max_batch_elements * factor)
    batches: Any = [inputs]
    if image_count > batch_size:
        batches = zip(*(split_batches(tensor, batch_size) for tensor in inputs), strict=True)
    estimates = []
    records: list[list[np.ndarray]] = []

    def record_check(state: LoopState) -> None:
        _, residual, iterations, _ = state.estimate
        if progress:
            bar.set_postfix(iteration=np.max(iterations), residual=np.max(residual))
        if keep_records:
            records[-1].append(np.stack([*loop.measure(state), residual]))

    callback = record_check if progress or keep_records else None
    with tqdm(
        desc="Reconstructing", total=image_count, unit=" images", disable=not progress
    ) as bar:
        for values, weight, *initial in batches:
            records.append([])
            estimates.append(
                loop.solve_batch(values, weight, initial, tolerance, max_iterations, callback)
            )
            bar.update(len(values))
    if len(estimates) == 1:
        return estimates[0], records
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *estimates), records


def _finalize_images(
    loop: SolverLoop, regularizer: Regularizer, estimate: Estimate, inputs: list[tf.Tensor]
) -> tf.Tensor:
    """Check for divergence, make a gradient request fail, and restore complex values."""
    images, view = estimate.images, loop.operator
    if not tf.executing_eagerly():
        images = backend.assert_all(
            tf.math.is_finite(estimate.residual), _DIVERGENCE_MESSAGE, images
        )
    elif not np.isfinite(estimate.residual.numpy()).all():
        raise DivergenceError(_DIVERGENCE_MESSAGE)
    # These calls link the result to any variables of the operator and the regularizer.
    if view.get_gram_diagonal() is None:
        inputs = [*inputs, view.forward(images[:1])]
    if isinstance(regularizer, AdversarialRegularizer):
        inputs = [*inputs, regularizer(images[:1])]
    images = compilation.forbid_gradient(images, inputs, "reconstruct")
    return view.from_real_images(images) if isinstance(view, RealView) else images


def _remove_weight(regularizer: Regularizer) -> Regularizer:
    """Validate `regularizer`, and return a cache key that does not depend on its weight."""
    if isinstance(regularizer, Variation):
        return dataclasses.replace(regularizer, weight=None)
    if not isinstance(regularizer, AdversarialRegularizer):
        expected = "`TV()`, `SecondOrderTV()`, `TGV()` or an `AdversarialRegularizer`"
        raise validation.make_argument_error("regularizer", expected, repr(regularizer))
    if not regularizer.is_trained:
        raise validation.make_argument_error(
            "regularizer", "one that `fit` has trained", "an untrained critic"
        )
    return regularizer


@functools.lru_cache(maxsize=8)
def _get_loop(
    operator: Operator, regularizer: Regularizer, nonnegative: bool, data_term: Any
) -> SolverLoop:
    """Cached, so that a second call with another weight or batch traces nothing."""
    if not isinstance(operator, Operator):
        raise validation.make_argument_error("operator", "an `inverse.Operator`", repr(operator))
    if not isinstance(data_term, WienerDataTerm | None):
        raise validation.make_argument_error(
            "data_term", "a `WienerDataTerm` or None", repr(data_term)
        )
    if not operator.norm():
        raise validation.make_argument_error("operator", "a nonzero operator", "a norm of 0")
    real_operator = RealView(operator, nonnegative) if operator.is_complex else operator
    return SolverLoop(real_operator, regularizer, nonnegative, data_term)


def _read_measurements(operator: Operator, measurements: TensorLike) -> tf.Tensor:
    """Return validated measurements, with complex values as real channels."""
    values = operator.read_measurements(measurements)
    if values.shape[0] == 0:
        raise validation.make_argument_error(
            "measurements", "at least one sample", f"shape {values.shape}"
        )
    values = to_channels(values) if operator.is_complex else values
    return guards.require_finite("measurements", values)


def _read_initial(
    operator: Operator, loop: SolverLoop, initial: TensorLike, measurements: tf.Tensor
) -> tf.Tensor:
    """Return validated initial images, with complex values as real channels."""
    images, view = operator.read_images(initial, "initial"), loop.operator
    real_images = view.to_real_images(images) if isinstance(view, RealView) else images
    if not real_images.shape.is_compatible_with(view.get_image_shape(list(measurements.shape))):
        expected = "the batch size, spatial sizes and channels of the result"
        raise validation.make_argument_error("initial", expected, f"shape {images.shape}")
    return guards.require_finite("initial", tf.cast(real_images, measurements.dtype))
