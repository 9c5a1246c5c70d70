"""What only TensorFlow has: sizes unknown while tracing, optional XLA, and SavedModels."""

import functools
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from scipy.fft import next_fast_len

import keras_wiener as kw
import reference
from frameworks import attach_gradient, differentiate_eagerly, mark_slow
from keras_wiener.spectral.lags import Lags

DETAIL_OPTIONS = {"weighting": "uniform", "amplitude_weight": 1.0, "detail_weight": 20.0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        kw.wiener_loss,
        functools.partial(kw.wiener_loss, **DETAIL_OPTIONS),
        kw.rayleigh_loss,
        kw.translation_invariant_loss,
    ],
)
def test_xla_matches_eager(function):
    y, x = reference.make_pair((11, 64, 50, 1))
    compiled = tf.function(attach_gradient(function, 1), jit_compile=True, autograph=False)
    for actual, expected in zip(compiled(y, x), differentiate_eagerly(function, y, x), strict=True):
        assert reference.compute_relative_error(actual, expected) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 40, 1), (1, 9, 8, 10, 1)])
def test_shift_under_xla_matches_eager(shape):
    y, x = reference.make_pair(shape)
    compiled = tf.function(kw.estimate_shift, jit_compile=True)
    np.testing.assert_allclose(compiled(y, x), kw.estimate_shift(y, x), atol=1 / 64)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        *((kw.wiener_filter, {"scale": scale}) for scale in (0.5, 1, 1.5, 3)),
        (kw.wiener_filter, {"max_lag": (2, 3)}),
        (kw.wiener_filter, {"max_lag": 99}),
        (kw.wiener_loss, {"window": (4, 6)}),
        (kw.wiener_loss, {"window": 4, **DETAIL_OPTIONS}),
        (kw.wiener_loss, {"weighting": kw.Gaussian(width=2.5), "max_lag": 4}),
        (kw.rayleigh_loss, {"weighting": "uniform", "scale": 0.5}),
    ],
)
def test_dynamic_shapes_match_static_shapes(function, options):
    y, x = reference.make_pair((1, 7, 11, 1))
    signature = [tf.TensorSpec([None, None, None, 1])] * 2
    traced = tf.function(lambda y, x: function(y, x, **options), signature, autograph=False)
    assert reference.compute_relative_error(traced(y, x), function(y, x, **options)) < 1e-5


@pytest.mark.parametrize("options", [{}, *mark_slow(DETAIL_OPTIONS, {"weighting": "uniform"})])
def test_eager_call_matches_the_signature_of_its_graph(options):
    # On a mismatch TensorFlow formats the tensors for an error, then recovers: 5 ms per call.
    y, x = reference.make_pair((2, 17, 1))
    graph_class = type(tf.function(lambda: 0).get_concrete_function())
    with (
        mock.patch.object(type(tf.constant(0)), "__repr__", return_value="") as format_tensor,
        mock.patch.object(
            graph_class, "__call__", autospec=True, side_effect=graph_class.__call__
        ) as call_graph,
    ):
        differentiate_eagerly(kw.wiener_loss, y, x, **options)
        kw.WienerMetric(**options)(y, x)
    assert call_graph.call_count == 2
    format_tensor.assert_not_called()


def test_static_and_dynamic_fft_lengths_match_scipy():
    traced = tf.function(
        lambda size: Lags.from_sizes([size]).lengths[0], [tf.TensorSpec([], tf.int32)]
    )
    for size in [*range(1, 140), 1000, 4097, 10**7 + 1]:
        assert (
            Lags.from_sizes([size]).lengths[0]
            == traced(size)
            == next_fast_len(2 * size - 1, real=True)
        )


@pytest.mark.slow
@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    ("function", "valid_shapes", "invalid_shapes", "message"),
    [
        (kw.wiener_loss, [(2, 6, 4)] * 2, [(2, 6, 5)] * 2, "rank"),
        (kw.translation_invariant_loss, [(2, 6, 1)] * 2, [(2, 0, 1)] * 2, "no.empty.axis"),
        (kw.wiener_filter, [(2, 6, 4)] * 2, [(2, 6, 5)] * 2, "rank"),
        (kw.estimate_shift, [(2, 6, 4)] * 2, [(2, 6, 5)] * 2, "rank"),
        (
            kw.WienerLoss(),
            [(2, 6, 1)] * 2 + [(2, 6)],
            [(2, 6, 1)] * 2 + [(2, 5)],
            "(?i)shape|broadcast",
        ),
        (kw.WienerLoss(), [(1, 6, 1)] * 2 + [(1,)], [(1, 6, 1)] * 2 + [(3,)], "(?i)shape"),
        (
            kw.WienerLoss(weighting=np.ones((3, 4)), scale=1),
            [(1, 3, 4, 1)] * 2,
            [(1, 4, 3, 1)] * 2,
            "one.weight.per.lag",
        ),
    ],
)
def test_dynamic_shapes_are_validated(function, valid_shapes, invalid_shapes, message, jit):
    signature = [tf.TensorSpec([None] * len(shape)) for shape in valid_shapes]
    traced = tf.function(lambda *inputs: function(*inputs), signature, jit_compile=jit)
    inputs = [np.random.default_rng(i).random(s, np.float32) for i, s in enumerate(valid_shapes)]
    np.testing.assert_allclose(traced(*inputs), function(*inputs), rtol=1e-3, atol=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        traced(*map(tf.ones, invalid_shapes))


@pytest.mark.parametrize("jit", [False, True])
def test_sizes_that_differ_only_at_run_time_never_broadcast(jit):
    loss = tf.function(kw.WienerLoss(), [tf.TensorSpec([None, None, 1])] * 2, jit_compile=jit)
    for shapes in (((1, 8, 1), (2, 8, 1)), ((2, 8, 1), (2, 1, 1))):
        with pytest.raises(tf.errors.InvalidArgumentError, match="must_have_the_same_shape"):
            loss(*map(tf.ones, shapes))


@pytest.mark.slow
def test_saved_model_keeps_the_loss_and_its_gradient(tmp_path):
    y, x = map(tf.constant, reference.make_pair((3, 8, 9, 1)))
    module = tf.Module()
    module.loss = tf.function(kw.wiener_loss, [tf.TensorSpec([None, 8, 9, 1])] * 2)
    tf.saved_model.save(module, str(tmp_path))
    results = []
    for function in (tf.saved_model.load(str(tmp_path)).loss, kw.wiener_loss):
        with tf.GradientTape() as tape:
            tape.watch(x)
            values = function(y, x)
        results.append([values, tape.gradient(values, x)])
    for actual, expected in zip(*results, strict=True):
        assert reference.compute_relative_error(actual, expected.numpy()) < 1e-5
