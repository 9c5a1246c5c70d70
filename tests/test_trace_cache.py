import concurrent.futures
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from keras_wiener import backend
from keras_wiener.backend import trace_cache


def make_recorded_function(**cache_options):
    """Return a cached function, and the list of the static shapes that it was traced with."""
    traced_shapes = []

    def scale(values, factor=2.0):
        traced_shapes.append(tuple(values.shape))
        return values * factor

    return backend.cache_traces(scale, **cache_options), traced_shapes


@pytest.mark.parametrize(
    ("dynamic_axes", "expected_shapes"),
    [
        ("none", [(1, 2, 3), (4, 2, 3), (4, 5, 3), (4, 5, 6), ()]),
        ("batch", [(None, 2, 3), (None, 5, 3), (None, 5, 6), ()]),
        ("spatial", [(None, None, 3), (None, None, 6), ()]),
        ("all", [(None, None, None), ()]),
    ],
)
def test_only_static_axes_cause_a_new_trace(dynamic_axes, expected_shapes):
    scale, traced_shapes = make_recorded_function(dynamic_axes=dynamic_axes)
    for shape in [(1, 2, 3), (4, 2, 3), (4, 5, 3), (4, 5, 6), (), (1, 2, 3)]:
        np.testing.assert_array_equal(scale(np.ones(shape)), np.full(shape, 2.0), strict=True)
    assert traced_shapes == expected_shapes


def test_each_data_type_and_option_value_has_its_own_trace():
    scale, traced_shapes = make_recorded_function()
    for dtype, factor in [("float32", 2.0), ("float64", 2.0), ("float32", 3.0)] * 2:
        result = scale(np.ones(1, dtype), factor=factor)
        np.testing.assert_array_equal(result, np.full(1, factor, dtype), strict=True)
    assert len(traced_shapes) == 3


def test_equal_options_of_different_types_are_distinct():
    fill = backend.cache_traces(lambda x, value: tf.fill(tf.shape(x), value))
    dtypes = [fill(tf.zeros(1), value=value).dtype for value in (1, 1.0, True)]
    assert dtypes == [tf.int32, tf.float32, tf.bool]


def test_nests_with_equal_leaves_are_distinct():
    identity = backend.cache_traces(lambda nest: nest)
    for key in ("a", "b"):
        assert set(identity({key: np.ones(2)})) == {key}


def test_gpu_trace_is_not_reused_for_cpu_algorithms():
    is_gpu_trace = backend.cache_traces(lambda: tf.constant(backend.is_gpu_available()))
    with mock.patch.object(backend.tensorflow, "_has_visible_gpu", return_value=True):
        assert is_gpu_trace()
        with backend.use_cpu_algorithms():
            assert not is_gpu_trace()


def test_least_recently_used_trace_is_evicted(monkeypatch):
    monkeypatch.setattr(trace_cache, "_MAX_CACHED_TRACES", 2)
    scale, traced_shapes = make_recorded_function(dynamic_axes="none")
    for length in (1, 2, 1, 3, 1, 2):
        scale(np.ones(length))
    assert traced_shapes == [(1,), (2,), (3,), (2,)]


def test_concurrent_calls_return_their_own_results(monkeypatch):
    monkeypatch.setattr(trace_cache, "_MAX_CACHED_TRACES", 2)
    scale, _ = make_recorded_function()
    factors = [1.0, 2.0, 3.0] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda factor: float(scale(np.float32(1), factor=factor)), factors)
    assert list(results) == factors


@pytest.mark.parametrize("jit_compile", [False, True])
def test_gradient_is_the_same_eagerly_and_in_a_graph(jit_compile):
    square = backend.cache_traces(tf.square, jit_compile=jit_compile)

    def compute_gradient(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            squares = square(values)
        return tape.gradient(squares, values)

    for function in (compute_gradient, tf.function(compute_gradient, autograph=False)):
        np.testing.assert_array_equal(function(tf.constant([1.0, -3.0])), [2.0, -6.0])
