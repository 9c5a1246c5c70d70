"""The fused pass at the boundaries of its tiles and chunks, against the float64 reference."""

import os
import subprocess
import sys

import numpy as np
import pytest

import frameworks
import keras_wiener as kw
import reference
from frameworks import mark_slow

requires_tensorflow = pytest.mark.skipif(
    frameworks.NAME != "tensorflow", reason="tests TensorFlow's tracing and thread pools"
)

# Each has several tiles with an uneven last one, or several chunks per tile, on every backend.
SHAPES = [(3, 150, 160, 1), *mark_slow((35, 33_000, 1), (67, 700, 2), (3, 45, 50, 60, 1))]


def assert_matches_reference(results, y, x):
    values, gradient = frameworks.to_numpy(results)
    expected_values, expected_gradient = reference.compute_wiener_loss(y, x, rho=1.0, amplitude=0.3)
    np.testing.assert_allclose(values, expected_values, rtol=1e-5)
    assert reference.compute_relative_error(gradient, expected_gradient) < 1e-5


@pytest.mark.parametrize("shape", SHAPES)
def test_tiled_loss_matches_reference_and_keeps_its_inputs(shape):
    y, x = reference.make_pair(shape)
    tensors = [frameworks.to_tensor(array) for array in (y, x)]
    assert_matches_reference(frameworks.attach_gradient(kw.wiener_loss, 1)(*tensors), y, x)
    np.testing.assert_array_equal(frameworks.to_numpy(tensors), [y, x])


def test_nan_stays_in_its_sample():
    y, x = reference.make_pair((5, 20, 24, 1))
    x[2, 3, 4] = np.nan
    values = frameworks.call_function(kw.wiener_loss, y, x)
    np.testing.assert_array_equal(np.isnan(values), np.arange(5) == 2)


@requires_tensorflow
@pytest.mark.parametrize("shape", [(70, 40, 1), *mark_slow((500, 2), (12, 20, 18, 1))])
def test_one_graph_serves_every_batch_size(shape):
    import tensorflow as tf

    signature = [tf.TensorSpec([None, *shape])] * 2
    differentiate = frameworks.attach_gradient(kw.wiener_loss, 1)
    graph = tf.function(lambda y, x: differentiate(y, x), signature, autograph=False)
    for batch_size in (1, 2, 9, 33, 70):
        y, x = (array.astype(np.float32) for array in reference.make_pair((batch_size, *shape)))
        assert_matches_reference(graph(y, x), y, x)
    assert graph(y[:0], x[:0])[1].shape == (0, *shape)


@requires_tensorflow
def test_eager_calls_on_varying_sizes_stop_tracing():
    import tensorflow as tf

    from keras_wiener import backend

    traced_shapes = []

    @backend.compile_function
    def sum_values(values):
        traced_shapes.append(values.shape)
        return tf.reduce_sum(values)

    assert [float(sum_values(tf.ones((2, size)))) for size in range(20)] == list(range(0, 40, 2))
    assert len(traced_shapes) == 5


@requires_tensorflow
@pytest.mark.slow
@pytest.mark.parametrize(("intra_op_count", "inter_op_count"), [(1, 1), (2, 1), (1, 2), (2, 2)])
def test_no_thread_configuration_deadlocks(intra_op_count, inter_op_count):
    program = """
import tensorflow as tf, keras_wiener as kw
for shape in (9, 100, 100, 3), (40, 30_000, 1):
    y = tf.random.uniform(shape)
    for jit_compile in False, True:
        def compute_gradient(x):
            return tf.gradients(kw.WienerLoss()(y, x), x)[0]
        graph = tf.function(compute_gradient, autograph=False, jit_compile=jit_compile)
        for _ in range(3):
            assert float(tf.norm(graph(1 - y))) > 0
"""
    thread_counts = {
        "TF_NUM_INTRAOP_THREADS": str(intra_op_count),
        "TF_NUM_INTEROP_THREADS": str(inter_op_count),
    }
    environment = os.environ | thread_counts
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=300)
