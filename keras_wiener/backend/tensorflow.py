"""TensorFlow primitives: FFTs, shapes, gradients, run-time assertions, devices and tiling."""

import contextlib
import contextvars
import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_wiener.backend.common import DType, Scalar, Size, TensorLike

# Keras's versions add operations to eager calls, or reject sizes that are tensors.
DIRECT_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(tf, name) for name in ("broadcast_to", "cast", "einsum", "pad", "reshape")},
    **{name: getattr(tf, name) for name in ("roll", "square", "stop_gradient", "tile")},
    "conj": tf.math.conj,
    "divide_no_nan": tf.math.divide_no_nan,
    "max": tf.reduce_max,
    "mean": tf.reduce_mean,
    "real": tf.math.real,
    "reciprocal": tf.math.reciprocal,
    "rsqrt": tf.math.rsqrt,
    "sum": tf.reduce_sum,
    "take": tf.gather,
    "transpose": tf.transpose,
}

_RFFT_BY_RANK = {1: tf.signal.rfft, 2: tf.signal.rfft2d, 3: tf.signal.rfft3d}
_IRFFT_BY_RANK = {1: tf.signal.irfft, 2: tf.signal.irfft2d, 3: tf.signal.irfft3d}
_MAX_PARALLEL_TILES = 16
_MAX_SPECIALIZED_SHAPES = 4
_is_cpu_forced = contextvars.ContextVar("is_cpu_forced", default=False)


def wrap_entry_point[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Prepare a public function of `y_true` and `y_pred`. AutoGraph has nothing to convert."""
    return tf.autograph.experimental.do_not_convert(function)


def convert_to_tensor(value: TensorLike, dtype: DType = None) -> tf.Tensor:
    """Convert an array to `dtype`, or any value to a tensor of its own data type."""
    return tf.convert_to_tensor(value, dtype)


def make_scalar(value: float | Size, dtype: DType) -> Scalar:
    """Return a number or a size as an operand for tensors of `dtype`."""
    return tf.cast(value, dtype) if tf.is_tensor(value) else tf.constant(value, dtype)


def get_cached_constant(
    build: Callable[..., np.ndarray], dtype: DType, *key: Hashable
) -> tf.Tensor:
    """Return `build(*key)` as a tensor that eager calls and graphs share."""
    with tf.init_scope():
        if tf.executing_eagerly():
            return _build_constant(build, dtype, *key)
    return tf.constant(build(*key), dtype)


@functools.lru_cache(maxsize=8)
def _build_constant(build: Callable[..., np.ndarray], dtype: DType, *key: Hashable) -> tf.Tensor:
    return tf.constant(build(*key), dtype)


def get_shape(tensor: tf.Tensor) -> list[Size]:
    """Return the shape, with Python ints for the sizes that are known."""
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)
    ]


def get_static_shape(tensor: tf.Tensor) -> tuple[int | None, ...] | None:
    """Return the shape with None for each unknown size, or None if the rank is unknown."""
    return None if tensor.shape.rank is None else tuple(tensor.shape)


def is_concrete(tensor: tf.Tensor) -> bool:
    """Whether Python can read the tensor's values."""
    return tf.executing_eagerly()


def count_replicas() -> int:
    """Return the number of replicas whose gradients are summed."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def promote_to_complex(values: tf.Tensor) -> tf.Tensor:
    """Make real values an operand for complex ones. The gradient of `tf.cast` logs a warning."""
    return tf.complex(values, tf.zeros((), values.dtype))


def compute_rfftn(signal: tf.Tensor, lengths: Sequence[Size]) -> tf.Tensor:
    """Return the half spectrum over the last 1 to 3 axes, whose sizes must equal `lengths`."""
    spectrum = _RFFT_BY_RANK[len(lengths)](signal, tf.stack(lengths))
    return _set_static_shape(spectrum, signal, [*lengths[:-1], lengths[-1] // 2 + 1])


def compute_irfftn(spectrum: tf.Tensor, lengths: Sequence[Size]) -> tf.Tensor:
    """Return the real signal that has this half spectrum, with last axes of size `lengths`."""
    signal = _IRFFT_BY_RANK[len(lengths)](spectrum, tf.stack(lengths))
    return _set_static_shape(signal, spectrum, lengths)


def compute_fft2(values: tf.Tensor, inverse: bool = False) -> tf.Tensor:
    """Return the complex FFT over the last two axes, with NumPy's default normalization."""
    return tf.signal.ifft2d(values) if inverse else tf.signal.fft2d(values)


def _set_static_shape(result: tf.Tensor, source: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    result.set_shape(
        source.shape[: -len(sizes)] + [size if isinstance(size, int) else None for size in sizes]
    )
    return result


def assert_all(condition: tf.Tensor, message: str, values: tf.Tensor) -> tf.Tensor:
    """Return `values`, or fail the running graph with `message` unless all of `condition` holds.

    An XLA program cannot fail on the values of its data. There, floating-point `values` become NaN
    instead, with a gradient of 0, and other dtypes are unchecked.
    """
    is_satisfied = tf.reduce_all(condition)
    with tf.control_dependencies([tf.Assert(is_satisfied, [message])]):
        values = tf.identity(values)
    if not values.dtype.is_floating:
        return values
    return tf.where(is_satisfied, values, tf.constant(math.nan, values.dtype))


def assert_shape(condition: tf.Tensor, message: str, values: tf.Tensor, name: str) -> tf.Tensor:
    """Like `assert_all`, for a `condition` that depends on shapes only. It raises under XLA too.

    XLA evaluates such a condition while it compiles, and then rejects an impossible reshape. Its
    error shows the operation's `name` in place of `message`.
    """
    is_satisfied = tf.reduce_all(condition)
    with tf.control_dependencies([tf.Assert(is_satisfied, [message])]):
        shape = tf.shape(values) + tf.cast(~is_satisfied, tf.int32)
        return tf.ensure_shape(tf.reshape(values, shape, name=name), values.shape)


def assert_same_shape(first: tf.Tensor, second: tf.Tensor, name: str) -> list[tf.Tensor]:
    """Return both tensors, or fail in an operation called `name` if their run-time shapes differ.

    XLA drops asserts. Broadcasting both ways succeeds only on equal shapes, and copies nothing.
    """
    shape = first.shape.merge_with(second.shape)
    # The adjoint skips the reduction in the gradient of `broadcast_to`.
    checked_second = attach_adjoint(
        lambda value: tf.broadcast_to(value, tf.shape(first), name=name), lambda x: x, second
    )
    checked_first = tf.broadcast_to(first, tf.shape(second), name=name)
    return [tf.ensure_shape(tensor, shape) for tensor in (checked_first, checked_second)]


@contextlib.contextmanager
def use_cpu_algorithms() -> Iterator[None]:
    """Trace the CPU's algorithms even where a GPU is visible, for a graph that runs elsewhere."""
    token = _is_cpu_forced.set(True)
    try:
        yield
    finally:
        _is_cpu_forced.reset(token)


def _has_visible_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def is_gpu_available() -> bool:
    """Whether to select the GPU's algorithms: no tiling, and no reliance on TF32 products."""
    return not _is_cpu_forced.get() and _has_visible_gpu()


def get_parallel_iterations() -> int:
    """Return how many tiles to process in parallel: one per core, as more cause cache misses."""
    return min(os.cpu_count() or 1, _MAX_PARALLEL_TILES)


def map_rows(function: Callable[[Any], Any], rows: Any, dtypes: Any) -> Any:
    """Apply `function` to each row of `rows` in parallel; its results have `dtypes`."""
    return tf.map_fn(
        function, rows, fn_output_signature=dtypes, parallel_iterations=get_parallel_iterations()
    )


def get_dynamic_shape(tensor: tf.Tensor, stop_axis: int | None) -> tuple[int | None, ...]:
    """Return the shape of `tensor` with the sizes in the slice `[:stop_axis]` set to None."""
    shape = tuple(tensor.shape)
    dynamic_count = len(shape[:stop_axis])
    return (None,) * dynamic_count + shape[dynamic_count:]


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, running at graph speed in eager calls.

    It takes tensors, results of `make_scalar` or None by position, and hashable options by keyword.
    A trace serves all sizes of the first axis. The first few shapes get a trace of their own, which
    is faster; later ones share a trace for all sizes, so that varying sizes do not keep retracing.
    """
    specialized_shapes: set[Hashable] = set()

    @functools.lru_cache(maxsize=32)
    def trace_function(kinds: Any, is_gpu: bool, **options: Hashable) -> Callable[..., Any]:
        specs = [kind and tf.TensorSpec(*kind) for kind in kinds]
        graph = tf.function(lambda *tensors: function(*tensors, **options), autograph=False)
        return graph.get_concrete_function(*specs)

    def call_function(*tensors: Any, **options: Hashable) -> Any:
        if not tf.executing_eagerly():
            return function(*tensors, **options)
        shape = tuple(tensors[0].shape)[1:]
        if len(specialized_shapes) < _MAX_SPECIALIZED_SHAPES:
            specialized_shapes.add(shape)
        stop_axis = 1 if shape in specialized_shapes else None
        kinds = tuple(
            None if x is None else (get_dynamic_shape(x, stop_axis), x.dtype) for x in tensors
        )
        return trace_function(kinds, is_gpu_available(), **options)(*tensors)

    return call_function


def attach_adjoint(
    function: Callable[[tf.Tensor], tf.Tensor],
    adjoint: Callable[[tf.Tensor], tf.Tensor],
    values: tf.Tensor,
) -> tf.Tensor:
    """Return `function(values)` for a linear function, whose gradient is `adjoint(upstream)`."""
    return tf.custom_gradient(lambda x: (function(x), adjoint))(values)


def evaluate_fused(
    definition: Callable[..., tf.Tensor],
    accelerator: Callable[..., Sequence[tf.Tensor]],
    error: tf.Tensor,
    target: tf.Tensor,
    constants: Sequence[Any],
    training: bool,
) -> tf.Tensor:
    """Return `definition(error, target, *constants)`, differentiable to any order in both stacks.

    Args:
        definition: Returns a value per plane. It supplies every derivative but the first in
            `error`, and runs only when one of them is requested.
        accelerator: Takes the same arguments and `with_gradient`. It returns the same values,
            followed by their gradient for `error` if that is true. It is never differentiated.
        error: Shape `(planes, *spatial)`.
        target: The same shape.
        constants: Tensors, results of `make_scalar` or None, which have no gradient.
        training: Whether the gradient is likely to be requested.
    """

    def run_accelerator(with_gradient: bool) -> Sequence[tf.Tensor]:
        stacks = tf.stop_gradient(error), tf.stop_gradient(target)
        return accelerator(*stacks, *constants, with_gradient=with_gradient)

    def differentiate_definition(error: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(error)
            values = definition(error, target, *constants)
        return tape.gradient(values, error)

    value, *gradients = run_accelerator(training)

    def apply_chain_rule(upstream: tf.Tensor) -> tf.Tensor:
        gradient = (gradients or run_accelerator(True))[-1]
        per_plane = (slice(None), *[None] * (len(error.shape) - 1))
        return upstream[per_plane] * _attach_derivatives(
            gradient, differentiate_definition, error, target
        )

    # Separate from the error's path, so that a constant target costs no backward work.
    target_path = _attach_derivatives(
        tf.zeros_like(value), lambda target: definition(error, target, *constants), target
    )
    return attach_adjoint(lambda _: tf.identity(value), apply_chain_rule, error) + target_path


def _attach_derivatives(
    result: tf.Tensor, function: Callable[..., tf.Tensor], *inputs: tf.Tensor
) -> tf.Tensor:
    """Return `result` with the derivatives of `function(*inputs)`, which runs only on demand."""

    @tf.custom_gradient
    def attach_gradient(*_: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def backward(upstream: tf.Tensor) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                # Without copies, a path from one input to another would count twice.
                copies = [tf.identity(tensor) for tensor in inputs]
                tape.watch(copies)
                recomputed = function(*copies)
            return tape.gradient(recomputed, copies, output_gradients=upstream)

        return tf.identity(result), backward

    return attach_gradient(*inputs)
