"""Tracing and XLA compilation for code that runs both eagerly and inside a caller's graph.

A *private* graph is one that this package traces for an eager caller. It never leaves the process,
so it may use XLA, Python callbacks and captured tensors that a SavedModel cannot hold.
"""

import concurrent.futures
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_wiener.backend.trace_cache import cache_traces

_is_private = contextvars.ContextVar("is_private", default=False)


def is_private_graph() -> bool:
    """Whether the graph being traced is private."""
    return _is_private.get()


def is_xla_graph() -> bool:
    """Whether XLA will compile the graph being traced."""
    # TensorFlow has no public equivalent.
    return tf.__internal__.get_enclosing_xla_context() is not None


def trace_when_eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function` as a private graph for eager callers, and inline it in a caller's graph.

    The arguments are nests of tensors. One trace serves all sizes of their first axis.
    """

    def trace_privately(*arguments: Any) -> Any:
        token = _is_private.set(True)
        try:
            return function(*arguments)
        finally:
            _is_private.reset(token)

    traced = cache_traces(trace_privately)
    return lambda *arguments: (traced if tf.executing_eagerly() else function)(*arguments)


def compile_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` in private graphs only, since a model server may lack XLA."""
    return cache_traces(function, jit_compile=True) if is_private_graph() else function


def broadcast_before_loop(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Broadcast a loop invariant once. Without XLA, broadcasting costs more than the arithmetic."""
    return values if is_private_graph() else values + tf.zeros_like(like)


def run_outside_graph[T](function: Callable[[], T]) -> T:
    """Run outside any graph or tape. Unlike `tf.init_scope`, this lets `function` use a tape."""
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def forbid_gradient(values: tf.Tensor, inputs: Sequence[tf.Tensor], name: str) -> tf.Tensor:
    """Return `values`, whose gradient with respect to `inputs` raises `InvalidArgumentError`.

    The error is raised when the gradient is evaluated and not when it is traced, because a tape
    traces the gradient of a `tf.function` during the forward call.

    Args:
        values: The result of a computation that no tape has recorded.
        inputs: The tensors on which `values` depends.
        name: The function that computed `values`, for the error message.
    """
    message = (
        f"`{name}` has no gradient. Wrap its result in `tf.stop_gradient` to treat it as a "
        "constant, or compute the value with differentiable operations."
    )

    @tf.custom_gradient
    def attach_inputs(*tensors: tf.Tensor) -> Any:
        def raise_if_required(upstream: tf.Tensor) -> list[tf.Tensor]:
            # A `tf.function` passes zeros for outputs on which the target does not depend.
            is_zero = tf.reduce_all(tf.convert_to_tensor(upstream) == 0)
            # XLA drops assertions, but rejects a string operation and reports its name.
            text = tf.strings.as_string(is_zero, name=f"{name}_has_no_gradient")
            with tf.control_dependencies([tf.Assert(text == "true", [message])]):
                zero = tf.strings.to_number(tf.where(text == "true", "0", "nan"))
            return [tf.zeros_like(tensor) + tf.cast(zero, tensor.dtype) for tensor in tensors]

        return tf.identity(tensors[0]), raise_if_required

    return attach_inputs(values, *inputs)
