"""One contract for every operator."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from keras_wiener import inverse

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(24, 30))
KERNEL = RNG.normal(size=(3, 4))


@keras.saving.register_keras_serializable(package="tests")
class Mixing(inverse.Operator):
    """A user-defined operator: only `forward`, with no channel axis in the measurements."""

    def __init__(self, **kwargs):
        super().__init__((4, 3), channels=2, **kwargs)

    def forward(self, images):
        return tf.reshape(images, [-1, 24]) @ tf.constant(MATRIX, images.dtype)

    def get_config(self):
        return {"name": self.name}


@keras.saving.register_keras_serializable(package="tests")
class ComplexMixing(Mixing):
    """A user-defined complex operator, which does not declare that it is complex."""

    def forward(self, images):
        flat = tf.reshape(images, [-1, 24])
        return tf.signal.fft(flat)[:, :20] * tf.constant(np.exp(1j * np.arange(20)), flat.dtype)


OPERATORS = {
    "radon": lambda: inverse.Radon((8, 8), 6),
    "radon, rectangular": lambda: inverse.Radon((7, 10), [0, 31.5, 90, 148.5, 200]),
    "radon, off center": lambda: inverse.Radon((6, 6), 4, detectors=5, detector_center=1.25),
    "scaled": lambda: inverse.Radon((6, 6), 5) / 7,
    "fourier": lambda: inverse.SubsampledFourier(inverse.line_mask((7, 6), 0.5)),
    "fourier, sequence": lambda: inverse.SubsampledFourier(inverse.line_mask((2, 6, 5), 0.5)),
    "mask": lambda: inverse.Mask(np.arange(30).reshape(5, 6) % 3),
    "blur": lambda: inverse.Blur((7, 9), KERNEL),
    "blur, 1-D": lambda: inverse.Blur((12,), [1, 4, 2]),
    "identity": lambda: inverse.Identity((5, 4)),
    "radon, half acquisition": lambda: inverse.Radon(
        (6, 6), np.arange(0, 360, 40), detectors=5, detector_center=0.75
    ),
    "user-defined": Mixing,
    "user-defined, complex": ComplexMixing,
}
QUICK_OPERATORS = {"radon", "fourier", "mask", "blur, 1-D", "user-defined, complex"}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=() if name in QUICK_OPERATORS else pytest.mark.slow)
        for name in OPERATORS
    ],
)
def operator(request):
    return OPERATORS[request.param]()


def draw_noise(shape, is_complex, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if is_complex else real


def make_images(operator):
    return draw_noise((3, *operator.shape, 2), operator.is_complex)


def build_matrix(operator):
    shape = (*operator.shape, operator.channels or 1)
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    return operator(basis).numpy().reshape(len(basis), -1).T


def test_adjoint_is_exact(operator):
    x = make_images(operator)
    y = draw_noise(operator(x).shape, operator.is_complex, seed=1)
    assert np.vdot(operator(x), y) == pytest.approx(np.vdot(x, operator.adjoint(y)), rel=1e-10)


def test_samples_and_channels_are_independent(operator):
    x = make_images(operator)
    np.testing.assert_allclose(operator(x[1:2]), operator(x)[1:2], atol=1e-12)
    if operator.channels is None:
        np.testing.assert_allclose(operator(x[..., 1:]), operator(x)[..., 1:], atol=1e-12)


def test_norm_and_noise_gain_match_dense_matrix(operator):
    matrix = build_matrix(operator)
    assert operator.norm() == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-3)
    gain = np.linalg.norm(matrix) / np.sqrt(matrix.shape[1])
    assert operator.noise_gain() == pytest.approx(gain, rel=0.06)


def test_operator_is_twice_differentiable(operator):
    x, direction = tf.constant(make_images(operator)), make_images(operator)[::-1].copy()
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = operator(x)
            energy = tf.reduce_sum(tf.math.real(y * tf.math.conj(y))) / 2
        gradient = inner.gradient(energy, x)
    np.testing.assert_allclose(gradient, operator.adjoint(y), atol=1e-9)
    curvature = outer.gradient(gradient, x, tf.constant(direction))
    np.testing.assert_allclose(curvature, operator.adjoint(operator(direction)), atol=1e-9)


@pytest.mark.slow
def test_operator_compiles_and_saves_as_keras_layer(operator, tmp_path):
    x = make_images(operator).astype(np.complex64 if operator.is_complex else np.float32)
    inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
    model = keras.Model(
        inputs, operator.pseudo_inverse(operator(inputs)) + operator.adjoint(operator(inputs))
    )
    expected = operator.pseudo_inverse(operator(x)) + operator.adjoint(operator(x))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    compiled = tf.function(loaded, jit_compile=True, autograph=False).get_concrete_function(x)
    for result in (loaded(x), compiled(tf.constant(x))):
        np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())


def test_wrong_shape_raises(operator):
    x = make_images(operator)
    with pytest.raises(ValueError, match=r"`images`.*\(batch, "):
        operator(x[:, 1:])
    with pytest.raises(ValueError, match="`measurements`"):
        operator.adjoint(operator(x)[:, 1:])


def test_default_pseudo_inverse_is_damped_least_squares():
    y, gram = draw_noise((2, 30), False), MATRIX @ MATRIX.T
    expected = np.linalg.solve(gram + 1e-3 * np.linalg.norm(gram, 2) * np.eye(24), MATRIX @ y.T).T
    actual = Mixing().pseudo_inverse(y).numpy().reshape(2, 24)
    np.testing.assert_allclose(actual, expected, atol=3e-3 * np.abs(expected).max())


class SinglePrecisionFourier(inverse.Operator):
    def forward(self, images):
        return tf.signal.fft(tf.cast(images[..., 0], tf.complex64))[:, :6]


class RealInputFourier(inverse.Operator):
    def forward(self, images):
        return tf.signal.fft(tf.complex(images[..., 0], tf.zeros_like(images[..., 0])))[:, :6]


@pytest.mark.slow
@pytest.mark.parametrize("operator_class", [SinglePrecisionFourier, RealInputFourier])
def test_complex_operator_recovers_a_step_from_forward_alone(operator_class):
    signal = (np.arange(12) > 4)[None, :, None] * 1.0
    y = np.fft.fft(signal[..., 0])[:, :6]
    actual = inverse.reconstruct(operator_class((12,)), y, inverse.TV(), noise_level=0)
    assert actual.dtype.is_complex == (operator_class is SinglePrecisionFourier)
    np.testing.assert_allclose(actual, signal, atol=0.01)


@pytest.mark.parametrize("size", [1, 2, 200])
@pytest.mark.parametrize("factor", [0, 1e-9, 1e6])
def test_norm_of_diagonal_operator(size, factor):
    class Diagonal(inverse.Operator):
        def forward(self, images):
            return images * tf.constant(factor * np.linspace(1, 0, size)[:, None], images.dtype)

    assert Diagonal((size,)).norm() == pytest.approx(factor, rel=1e-3, abs=0)


def test_operator_config_from_first_release_loads():
    """The module in the config no longer exists; the registered name identifies the class."""
    config = {
        "module": "keras_wiener.inverse.operators.radon",
        "class_name": "Radon",
        "registered_name": "keras_wiener>Radon",
        "config": {
            "name": "radon",
            "filter": "hann",
            "shape": [4, 4],
            "angles": [0.0, 90.0],
            "detectors": 4,
            "center": [1.5, 1.5],
            "detector_center": 1.5,
        },
    }
    radon = keras.saving.deserialize_keras_object(config)
    np.testing.assert_allclose(radon(np.ones((1, 4, 4, 1))), np.full((1, 2, 4, 1), 4))


def test_numpy_forward_without_backward_raises():
    class NumPyFlip(inverse.Operator):
        def forward(self, images):
            return tf.constant(np.flip(images.numpy(), 1))

    with pytest.raises(ValueError, match="write `backward`"):
        NumPyFlip((4,)).backward(tf.ones([1, 4, 1]))


def test_blur_matches_scipy():
    x = draw_noise((7, 9), False)
    actual = inverse.Blur((7, 9), KERNEL)(x[None, ..., None])[0, ..., 0]
    np.testing.assert_allclose(actual, ndimage.convolve(x, KERNEL), atol=1e-10)


@pytest.mark.parametrize("shape", [(8, 6), (7, 5)])
def test_fourier_matches_numpy(shape):
    x, mask = draw_noise(shape, False), inverse.line_mask(shape, 0.5)
    expected = mask * np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x), norm="ortho"))
    actual = inverse.SubsampledFourier(mask)(x[None, ..., None])[0, ..., 0]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_line_mask_keeps_center_and_varies_by_frame():
    rows = inverse.line_mask((6, 100, 4), 0.2)[..., 0]
    assert rows.sum(axis=1).tolist() == [20] * 6
    assert rows[:, 47:54].all()
    assert len(np.unique(rows, axis=0)) == 6
