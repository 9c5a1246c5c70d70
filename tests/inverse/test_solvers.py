import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage
from skimage import data, restoration, transform

from keras_wiener import inverse
from keras_wiener.inverse.solvers import primal_dual

PHANTOM = transform.resize(data.shepp_logan_phantom(), (32, 32))[None, ..., None]
IDENTITY, RADON = inverse.Identity(), inverse.Radon((32, 32), 20)
TIGHT_TOLERANCE = {"tolerance": 1e-7}


def add_noise(values, std, seed=0):
    return np.asarray(values) + np.random.default_rng(seed).normal(0, std, np.shape(values))


def compute_rmse(actual, expected=PHANTOM):
    return np.sqrt(np.mean(np.abs(np.asarray(actual) - expected) ** 2))


@pytest.mark.parametrize(
    "shape",
    [(20, 24), *(pytest.param(size, marks=pytest.mark.slow) for size in [(40,), (6, 10, 8)])],
)
def test_tv_denoising_matches_scikit_image(shape):
    y = add_noise(np.indices(shape).sum(0) // 8 % 2, 0.2)
    expected = restoration.denoise_tv_chambolle(y, 0.15, eps=0, max_num_iter=4000)
    actual = inverse.reconstruct(IDENTITY, y[None, ..., None], inverse.TV(0.15), **TIGHT_TOLERANCE)
    np.testing.assert_allclose(actual[0, ..., 0], expected, atol=2e-3)


@pytest.mark.slow
def test_second_order_regularizers_preserve_ramp():
    ramp = np.add.outer(np.arange(12.0), 2 * np.arange(10.0))[None, ..., None] / 30
    for regularizer_class in (inverse.SecondOrderTV, inverse.TGV):
        assert (
            compute_rmse(
                inverse.reconstruct(IDENTITY, ramp, regularizer_class(0.2), **TIGHT_TOLERANCE), ramp
            )
            < 1e-4
        )
    assert compute_rmse(inverse.reconstruct(IDENTITY, ramp, inverse.TV(0.2)), ramp) > 0.02


@pytest.mark.slow
def test_zero_axis_weight_decouples_frames():
    frames = add_noise(np.zeros((1, 3, 8, 8, 1)), 1)
    stacked = inverse.reconstruct(IDENTITY, frames, inverse.TV(0.3, (0, 1, 1)), **TIGHT_TOLERANCE)
    separate = inverse.reconstruct(IDENTITY, frames[0], inverse.TV(0.3), **TIGHT_TOLERANCE)
    np.testing.assert_allclose(stacked[0], separate, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "operator",
    [
        RADON,
        inverse.Blur((32, 32), inverse.gaussian_kernel(1)),
        inverse.Mask(np.random.default_rng(0).random((32, 32)) < 0.6),
        inverse.SubsampledFourier(inverse.line_mask((32, 32), 0.4)),
    ],
    ids=type,
)
def test_default_weight_improves_on_pseudo_inverse_in_any_units(operator):
    level = 0.02 * operator.norm()
    y = add_noise(operator(PHANTOM), level)
    actual = inverse.reconstruct(operator, y, inverse.TV(), noise_level=level)
    assert actual.dtype == (tf.complex128 if operator.is_complex else tf.float64)
    assert compute_rmse(actual) < 0.9 * compute_rmse(operator.pseudo_inverse(y))
    scaled = inverse.reconstruct(operator * 50, 5e4 * y, inverse.TV(), noise_level=5e4 * level)
    assert compute_rmse(scaled / 1e3, actual) < 1e-3


@pytest.mark.slow
def test_images_are_solved_independently_in_every_mode():
    y = np.concatenate(
        [add_noise(RADON(PHANTOM), s) for s in (0.1, 1)] + [np.zeros(RADON(PHANTOM).shape)]
    )
    levels = np.array([0.1, 1, 0.5])

    def solve_ct(y, level, **options):
        return inverse.reconstruct(
            RADON, y, inverse.TV(), noise_level=level, nonnegative=True, **options
        )

    actual, history = solve_ct(y, levels, return_history=True)
    assert np.min(actual) == 0
    assert history.converged.all()
    assert len(set(history.iterations)) > 1
    np.testing.assert_allclose(solve_ct(y[1:2], 1), actual[1:2], atol=1e-9)
    residuals = (RADON(actual) - y).numpy().reshape(3, -1)
    np.testing.assert_allclose(history.misfit[:, -1], np.linalg.norm(residuals, axis=1), atol=1e-9)
    for compiled in (False, True):
        np.testing.assert_allclose(
            tf.function(solve_ct, jit_compile=compiled, autograph=False)(y, levels),
            actual,
            atol=1e-6,
        )


def test_max_iterations_and_progress_bar(capsys):
    y = add_noise(RADON(PHANTOM), 0.5)
    options = {"max_iterations": 23, "return_history": True, "progress": True}
    _, history = inverse.reconstruct(RADON, y, inverse.TV(1), **options)
    assert (history.iterations.tolist(), history.converged.tolist()) == ([23], [False])
    assert history.objective.shape == (1, 3)
    assert "1/1" in capsys.readouterr().err


@pytest.mark.slow
def test_large_batch_is_split_without_changing_results(monkeypatch):
    y = add_noise(np.repeat(PHANTOM, 3, 0), 0.1)
    options = {"noise_level": [0.05, 0.1, 0.4], "initial": y / 2, "return_history": True}
    expected, expected_history = inverse.reconstruct(IDENTITY, y, inverse.TV(), **options)
    monkeypatch.setattr(primal_dual.PrimalDual, "max_batch_elements", 2 * 32 * 32)
    actual, history = inverse.reconstruct(IDENTITY, y, inverse.TV(), **options)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    np.testing.assert_allclose(history.objective, expected_history.objective)


def denoise_images(y, noise_level=0.1):
    return inverse.reconstruct(IDENTITY, y, inverse.TV(), noise_level=noise_level)


def compile_function(function, mode):
    if mode == "eager":
        return function
    return tf.function(function, jit_compile=mode == "xla", autograph=False)


MODES = ["eager", *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("graph", "xla"))]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source_index", [0, 1], ids=["measurements", "noise_level"])
def test_call_under_tape_returns_and_gradient_raises(mode, source_index):
    inputs = tf.constant(PHANTOM), tf.constant(0.1, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(inputs[source_index])
        images = compile_function(denoise_images, mode)(*inputs)
    np.testing.assert_allclose(images, denoise_images(PHANTOM), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"reconstruct.*has.no.gradient"):
        tape.gradient(images, inputs[source_index])


@pytest.mark.parametrize("mode", MODES)
def test_tape_inside_function_raises_unless_gradient_is_stopped(mode):
    def compute_gradient(y, postprocess):
        with tf.GradientTape() as tape:
            tape.watch(y)
            loss = tf.reduce_sum(y * postprocess(denoise_images(y)))
        return tape.gradient(loss, y)

    function, y = compile_function(compute_gradient, mode), tf.constant(PHANTOM)
    np.testing.assert_allclose(function(y, tf.stop_gradient), denoise_images(y), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"reconstruct.*has.no.gradient"):
        function(y, tf.identity)


@pytest.mark.slow
def test_gradient_for_operator_variable_raises():
    factor = tf.Variable(2.0)

    class Gain(inverse.Operator):
        def forward(self, images):
            return factor * images

    with tf.GradientTape() as tape:
        images = inverse.reconstruct(Gain((32, 32)), PHANTOM, inverse.TV(0.1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="has no gradient"):
        tape.gradient(images, factor)


@pytest.mark.slow
def test_invalid_values_raise_in_graph_and_give_nan_under_xla():
    graph, compiled = (compile_function(denoise_images, mode) for mode in ("graph", "xla"))
    for factor, level, name in [(np.nan, 0.1, "measurements"), (1, -0.1, "noise_level")]:
        inputs = tf.constant(PHANTOM * factor), tf.constant(level)
        with pytest.raises(tf.errors.InvalidArgumentError, match=name):
            graph(*inputs)
        assert np.isnan(compiled(*inputs)).all()
    with pytest.raises(ValueError, match="noise_level"):
        compiled(PHANTOM, -0.1)


def test_bregman_restores_contrast():
    square = np.pad(np.ones((8, 8)), 8)[None, ..., None]
    y = add_noise(square, 0.05)
    single_round = inverse.reconstruct(IDENTITY, y, inverse.TV(0.5))
    iterated = inverse.bregman(IDENTITY, y, inverse.TV(0.5), noise_level=0.05)
    assert np.mean(single_round[0, 9:15, 9:15]) < 0.8
    assert np.mean(iterated[0, 9:15, 9:15]) == pytest.approx(1, abs=0.03)
    assert compute_rmse(iterated, square) < 0.03


@pytest.mark.slow
def test_wiener_data_term_recovers_projection_shifts():
    shifts = np.random.default_rng(0).permutation(np.arange(20) % 3 - 1)
    rows = zip(RADON(PHANTOM).numpy()[0], shifts, strict=True)
    y = add_noise([[np.roll(row, shift, 0) for row, shift in rows]], 0.05)
    options = {"nonnegative": True}
    least_squares = inverse.reconstruct(RADON, y, inverse.TV(1), **options)
    actual, history = inverse.reconstruct(
        RADON,
        y,
        inverse.TV(1),
        data_term=inverse.WienerDataTerm(2),
        return_history=True,
        **options,
    )
    assert np.mean(history.filters[0].argmax(axis=1) - 2 == shifts) >= 0.7  # By chance, 0.35.
    assert compute_rmse(actual) < 0.85 * compute_rmse(least_squares)


@pytest.mark.slow
def test_wiener_data_term_does_not_converge_while_filters_drift():
    y = add_noise(ndimage.gaussian_filter(PHANTOM, (0, 1.2, 1.2, 0)), 0.01)
    options = {"noise_level": 0.01, "data_term": inverse.WienerDataTerm(3, rank=2)}
    actual, history = inverse.reconstruct(
        IDENTITY, y, inverse.TV(), max_iterations=1000, return_history=True, **options
    )
    iterations = int(history.iterations[0]) + 50
    continued = inverse.reconstruct(
        IDENTITY, y, inverse.TV(), max_iterations=iterations, tolerance=0, **options
    )
    assert history.converged.all()
    assert compute_rmse(actual, continued.numpy()) < 0.01 * y.std()


def test_wiener_data_term_recovers_blur_kernel():
    image, kernel = add_noise(np.zeros((1, 20, 24, 2)), 1), np.arange(9.0).reshape(3, 3) / 36
    blurred = tf.constant(ndimage.convolve(image, kernel[None, ..., None]))
    term = inverse.WienerDataTerm(1, rank=2, relative_prewhitening=1e-9)
    filters = term.estimate_filters(tf.constant(image), blurred)
    np.testing.assert_allclose(filters[0], kernel, atol=1e-6)
    np.testing.assert_allclose(term.apply_filters(filters, tf.constant(image)), blurred, atol=1e-5)


@pytest.mark.slow
def test_inexact_adjoint_raises_divergence_error():
    class InexactAdjoint(inverse.Operator):
        def forward(self, images):
            return images

        def backward(self, measurements):
            return measurements - 3 * tf.roll(measurements, 1, 1)

        def norm(self):
            return 1.0

        invert = forward

    with pytest.raises(inverse.DivergenceError, match="adjoint"):
        inverse.reconstruct(InexactAdjoint((32, 32)), PHANTOM.astype("f"), inverse.TV(0.01))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inverse.TV(-1), "`weight`"),
        (lambda: inverse.reconstruct(IDENTITY, PHANTOM * np.nan, inverse.TV(1)), "NaN"),
        (lambda: inverse.reconstruct(IDENTITY, PHANTOM, inverse.TV()), "`noise_level`"),
        (lambda: inverse.reconstruct(IDENTITY, PHANTOM, inverse.TV(), noise_level=-1), ">= 0"),
        (lambda: inverse.reconstruct(IDENTITY, np.ones((3, 32, 32)), inverse.TV(1)), "add an axis"),
        (lambda: inverse.reconstruct(IDENTITY, PHANTOM[0, ..., 0], inverse.TV(1)), "channels"),
        (lambda: inverse.reconstruct(IDENTITY, PHANTOM, inverse.TV(1, (1,))), "2 values"),
        (lambda: inverse.reconstruct(RADON, PHANTOM, inverse.TV(1)), "20 angles"),
        (lambda: inverse.reconstruct(IDENTITY, PHANTOM, "tv"), "`regularizer`"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
