"""Linear algebra on batches: adjoints, eigenvalues and per-sample reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.sparse import linalg as sparse_linalg

type LinearMap = Callable[[tf.Tensor], tf.Tensor]

# The solvers' step sizes have a margin of 1%.
_EIGENVALUE_TOLERANCE = 1e-3
# A small basis keeps the number of operator applications low where one eigenvalue dominates.
_LANCZOS_BASIS_SIZE = 6
_MAX_LANCZOS_RESTARTS = 300


def apply_adjoint(linear_map: Callable[[Any], Any], example_input: Any, values: Any) -> Any:
    """Apply the adjoint of `linear_map` to `values`. Only the shape of `example_input` matters."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(example_input)
        outputs = linear_map(example_input)
    gradients = tape.gradient(outputs, example_input, values)
    if any(gradient is None for gradient in tf.nest.flatten(gradients)):
        raise ValueError(
            "The adjoint needs a forward map in differentiable TensorFlow operations. "
            "Rewrite `forward`, or write `backward` too."
        )
    # The gradient of a gather is an `IndexedSlices`.
    return tf.nest.map_structure(tf.convert_to_tensor, gradients)


def apply_with_adjoint(forward: LinearMap, adjoint: LinearMap, values: tf.Tensor) -> tf.Tensor:
    """Return `forward(values)`, with `adjoint` as its gradient, to any order."""

    @tf.custom_gradient
    def apply_forward(inputs: tf.Tensor) -> tuple[tf.Tensor, LinearMap]:
        def compute_gradient(upstream: tf.Tensor) -> tf.Tensor:
            return apply_with_adjoint(adjoint, forward, tf.convert_to_tensor(upstream))

        return tf.stop_gradient(forward(tf.stop_gradient(inputs))), compute_gradient

    return apply_forward(values)


def compute_largest_eigenvalue(
    apply_gram: Callable[[np.ndarray], np.ndarray], initial: np.ndarray
) -> float:
    """Run Lanczos iteration on a positive semi-definite map of arrays like `initial`."""
    real_dtype = initial.real.dtype

    # Complex arrays are viewed as real ones of twice the size, which have the same eigenvalues.
    def multiply_vector(vector: np.ndarray) -> np.ndarray:
        array = vector.ravel().astype(real_dtype).view(initial.dtype).reshape(initial.shape)
        return apply_gram(array).ravel().view(real_dtype).astype(float)

    vector = initial.ravel().view(real_dtype).astype(float)
    product = multiply_vector(vector)
    # ARPACK's tolerance is absolute for tiny eigenvalues, so the map is normalized.
    scale = float(np.linalg.norm(product) / np.linalg.norm(vector))
    if not np.isfinite(scale):
        raise ValueError("The operator returns NaN or infinity for finite images.")
    if scale == 0 or vector.size == 1:
        return scale
    matrix = sparse_linalg.LinearOperator((vector.size,) * 2, multiply_vector, dtype=float) / scale
    try:
        eigenvalues = sparse_linalg.eigsh(
            matrix,
            k=1,
            v0=product / scale,
            ncv=min(_LANCZOS_BASIS_SIZE, vector.size),
            maxiter=_MAX_LANCZOS_RESTARTS,
            tol=_EIGENVALUE_TOLERANCE,
            return_eigenvectors=False,
            rng=0,
        )
    except sparse_linalg.ArpackNoConvergence as error:
        raise ValueError(
            "The operator's norm did not converge. Check that `forward` is linear and that "
            "`backward` is its exact adjoint."
        ) from error
    return abs(float(eigenvalues[0])) * scale


def sum_per_sample(values: tf.Tensor) -> tf.Tensor:
    """Sum over all axes but the first, and keep them so that the result broadcasts."""
    return tf.reduce_sum(values, list(range(1, values.shape.rank)), keepdims=True)


def average_per_sample(values: tf.Tensor) -> tf.Tensor:
    """Average over all axes but the first, and keep them so that the result broadcasts."""
    return tf.reduce_mean(values, list(range(1, values.shape.rank)), keepdims=True)


def compute_sample_norms(values: tf.Tensor) -> tf.Tensor:
    """Return the Euclidean norm of each sample, shaped to broadcast against `values`."""
    return tf.sqrt(sum_per_sample(tf.square(values)))


def expand_per_sample(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Reshape one value per sample to broadcast against `like`."""
    return tf.reshape(values, [-1] + [1] * (like.shape.rank - 1))


def restore_static_shapes(reference: Any, tensors: Any) -> Any:
    """Give a nest of tensors the static shapes of `reference`, as loop variables require."""
    return tf.nest.map_structure(
        lambda old, new: new if new.shape == old.shape else tf.ensure_shape(new, old.shape),
        reference,
        tensors,
    )


def repeat_step[State](step: Callable[[State], State], state: State, count: Any) -> State:
    """Apply `step` to a nest of tensors `count` times, in one graph loop."""
    return tf.while_loop(
        lambda _: True,
        lambda current: [restore_static_shapes(current, step(current))],
        [state],
        maximum_iterations=count,
    )[0]
