"""The cache of traced functions that every eager entry point shares."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Literal

import tensorflow as tf

from keras_wiener.backend.tensorflow import get_dynamic_shape, is_gpu_available

_MAX_CACHED_TRACES = 32


def cache_traces(
    function: Callable[..., Any],
    *,
    dynamic_axes: Literal["none", "batch", "spatial", "all"] = "batch",
    jit_compile: bool = False,
) -> Callable[..., Any]:
    """Return `function` as a graph that is traced once per signature.

    Unlike `tf.function`, the cache is bounded and logs no retracing warnings.

    Args:
        function: Takes tensors, or nests of them, by position, and hashable options by keyword.
            Each distinct set of options has its own trace.
        dynamic_axes: The axes whose sizes may change without a new trace: none, the first, all but
            the last (the batch and spatial axes of channels-last data), or all.
        jit_compile: Whether XLA compiles the graph.
    """
    traces: dict[Hashable, Callable[..., Any]] = {}
    lock = threading.Lock()
    stop_axis = {"none": 0, "batch": 1, "spatial": -1, "all": None}[dynamic_axes]

    def trace_function(tensors: Any, options: dict[str, Hashable]) -> Callable[..., Any]:
        specs = tf.nest.map_structure(
            lambda x: tf.TensorSpec(get_dynamic_shape(x, stop_axis), x.dtype), tensors
        )
        graph = tf.function(
            lambda *x: function(*x, **options), autograph=False, jit_compile=jit_compile
        )
        return graph.get_concrete_function(*specs)

    def call_trace(*arguments: Any, **options: Hashable) -> Any:
        leaves = [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(arguments)]
        tensors = tf.nest.pack_sequence_as(arguments, leaves)
        key = (
            repr(tf.nest.pack_sequence_as(arguments, [None] * len(leaves))),
            tuple((leaf.dtype, get_dynamic_shape(leaf, stop_axis)) for leaf in leaves),
            # 1, 1.0 and True are equal, but trace different data types.
            frozenset((name, type(value), value) for name, value in options.items()),
            is_gpu_available(),  # The function may select its algorithm by device.
        )
        trace = traces.get(key) or trace_function(tensors, options)
        with lock:
            # Reinserting keeps the dictionary in order of last use.
            traces.pop(key, None)
            traces[key] = trace
            if len(traces) > _MAX_CACHED_TRACES:
                del traces[next(iter(traces))]
        return trace(*tensors)

    return call_trace
