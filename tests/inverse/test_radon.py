import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage
from skimage import data, transform

from keras_wiener import inverse
from keras_wiener.inverse.operators.tomography import projector, sparse_matrix

AXES, CENTER, TILT = (15.0, 8.0), (-5.0, 7.0), np.deg2rad(25)
SHAPES = [(64, 64), *(pytest.param(size, marks=pytest.mark.slow) for size in [(63, 63), (48, 61)])]


def draw_ellipse(shape, oversampling=8):
    rows, columns = ((np.arange(n * oversampling) + 0.5) / oversampling - n / 2 for n in shape)
    rotated = ((columns - CENTER[1]) - 1j * (rows[:, None] - CENTER[0])) * np.exp(-1j * TILT)
    inside = (rotated.real / AXES[0]) ** 2 + (rotated.imag / AXES[1]) ** 2 < 1
    return transform.downscale_local_mean(inside, oversampling)


def compute_ellipse_sinogram(radon, detector_center):
    theta = np.deg2rad(radon.angles)[:, None]
    offsets = np.arange(radon.detectors) - detector_center
    offsets = offsets - (CENTER[1] * np.cos(theta) - CENTER[0] * np.sin(theta))
    support = (AXES[0] * np.cos(theta - TILT)) ** 2 + (AXES[1] * np.sin(theta - TILT)) ** 2
    return 2 * np.prod(AXES) * np.sqrt(np.maximum(support - offsets**2, 0)) / support


def apply_to_plane(function, values):
    return function(values[None, ..., None])[0, ..., 0].numpy()


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("angles", [12, 7, [-20, 3.5, 45, 135, 260]])
def test_radon_matches_analytic_ellipse(shape, angles):
    radon = inverse.Radon(shape, angles)
    expected = compute_ellipse_sinogram(radon, (radon.detectors - 1) / 2)
    assert (
        compute_relative_error(apply_to_plane(radon, draw_ellipse(shape)), expected) < 0.03
    )  # Pixels blur the edge.


@pytest.mark.slow
@pytest.mark.parametrize("size", [64, 65])
@pytest.mark.parametrize("name", ["ramp", "shepp-logan", "cosine", "hamming", "hann"])
def test_radon_matches_scikit_image(size, name):
    image = ndimage.gaussian_filter(transform.resize(data.shepp_logan_phantom(), (size, size)), 1)
    angles = np.arange(0, 180, 4.0)
    sinogram = transform.radon(image, angles, circle=False).T
    count = sinogram.shape[1]
    radon = inverse.Radon(image.shape, angles, count, name, (size // 2,) * 2, count // 2)
    assert compute_relative_error(apply_to_plane(radon, image), sinogram) < 0.01
    expected = transform.iradon(sinogram.T, angles, size, name, circle=False)
    assert compute_relative_error(apply_to_plane(radon.pseudo_inverse, sinogram), expected) < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "detectors"), [((32, 32), 47), ((33, 33), 30), ((20, 31), 40)])
def test_radon_matches_astra(shape, detectors):
    astra = pytest.importorskip("astra")
    radon, image = inverse.Radon(shape, 18, detectors), np.random.default_rng(0).random(shape, "f")
    beam = astra.create_proj_geom("parallel", 1.0, detectors, np.deg2rad(radon.angles))
    reference = astra.OpTomo(astra.create_projector("linear", beam, astra.create_vol_geom(*shape)))
    assert compute_relative_error(apply_to_plane(radon, image), reference.FP(image)) < 1e-5
    assert (
        compute_relative_error(
            apply_to_plane(radon.adjoint, reference.FP(image)), reference.BP(reference.FP(image))
        )
        < 1e-5
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "angles", [90, np.arange(0, 360, 3), np.r_[np.arange(0, 60, 1), np.arange(60, 180, 3)]]
)
def test_fbp_keeps_units_and_position(shape, angles):
    radon, image = inverse.Radon(shape, angles), 1000 * draw_ellipse(shape)
    actual = apply_to_plane(radon.pseudo_inverse, apply_to_plane(radon, image))
    assert actual[ndimage.binary_erosion(image == 1000, iterations=2)].mean() == pytest.approx(
        1000, rel=0.01
    )
    neighborhood = ndimage.binary_dilation(image > 0, iterations=3)
    np.testing.assert_allclose(
        ndimage.center_of_mass(actual * neighborhood), ndimage.center_of_mass(image), atol=0.02
    )


@pytest.mark.parametrize(
    ("angles", "detector_center"),
    [
        (np.arange(0, 360, 2), 4.3),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (np.arange(0, 360, 2), 0),
                (np.arange(0, 360, 2), 8),
                (np.arange(-180, 181, 2), 34.5),
                (np.arange(181) * 360 / 181, 0.4),
                (np.arange(233) * 137.508, 31.8),
            ]
        ),
    ],
)
def test_fbp_of_full_turn_with_off_center_axis(angles, detector_center):
    radon = inverse.Radon((64, 64), angles, 36, detector_center=detector_center)
    image = draw_ellipse((64, 64))
    actual = apply_to_plane(radon.pseudo_inverse, compute_ellipse_sinogram(radon, detector_center))
    is_interior = ndimage.binary_erosion(image == 1, iterations=2)
    np.testing.assert_allclose(actual[is_interior], 1, atol=0.05)
    assert compute_relative_error(actual, image) < 0.12


@pytest.mark.parametrize(
    ("angles", "detector_center", "radius"),
    [(90, 25.5, 26), (np.arange(0, 360, 3), 10, 41.5)],
)
def test_fbp_is_zero_exactly_outside_field_of_view(angles, detector_center, radius):
    radon = inverse.Radon((72, 72), angles, 52, detector_center=detector_center)
    actual = apply_to_plane(radon.pseudo_inverse, compute_ellipse_sinogram(radon, detector_center))
    radii = np.hypot(*(np.indices(actual.shape) - 35.5))
    assert not actual[radii > radius + 0.1].any()
    assert actual[radii < radius].all()


@pytest.mark.slow
def test_large_matrix_callback_matches_graph_product(monkeypatch):
    x = np.random.default_rng(0).random((2, 12, 12, 1))
    radon = inverse.Radon((12, 12), 8)
    expected = radon.adjoint(radon(x))
    monkeypatch.setattr(sparse_matrix, "_MIN_CALLBACK_NONZEROS", 0)
    radon = inverse.Radon((12, 12), 8)
    np.testing.assert_allclose(radon.adjoint(radon(x)), expected, atol=1e-12)


def test_streamed_weights_match_stored_weights(monkeypatch):
    x = np.random.default_rng(0).random((2, 12, 12, 2))
    stored = inverse.Radon((12, 12), 8)
    y, backprojection = stored(x), stored.adjoint(stored(x))
    monkeypatch.setattr(projector, "MAX_STORED_WEIGHTS", 0)
    streamed = inverse.Radon((12, 12), 8)
    np.testing.assert_allclose(streamed(x), y, atol=1e-12)
    np.testing.assert_allclose(streamed.adjoint(y), backprojection, atol=1e-11)


@pytest.mark.parametrize(
    ("angles", "message"),
    [
        (np.linspace(0, np.pi, 30), "radians"),
        ([0, np.nan], "finite"),
        (0, ">= 1"),
        (2.5, "integer"),
    ],
)
def test_invalid_angles_raise(angles, message):
    with pytest.raises(ValueError, match=message):
        inverse.Radon((8, 8), angles)


def test_transposed_sinogram_raises():
    with pytest.raises(ValueError, match="30 angles and 13 detectors"):
        inverse.Radon((8, 8), 30).pseudo_inverse(np.zeros((1, 13, 30, 1)))


@pytest.mark.slow
def test_radon_supports_keras_export(tmp_path):
    radon, x = inverse.Radon((8, 8), 4), np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    keras.Sequential([keras.Input((8, 8, 1)), radon]).export(tmp_path, verbose=False)
    np.testing.assert_allclose(tf.saved_model.load(tmp_path).serve(x), radon(x), atol=1e-5)


@pytest.mark.slow
def test_float32_matches_float64_for_matrices_of_equal_shape():
    """float32 takes oneDNN's product, if enabled, which caches its kernels by shape."""
    x = np.random.default_rng(0).random((3, 16, 16, 1))
    for angles in ([0, 90, 45], [0, 90, 44], [10, 50, 85], [11, 52, 86]):
        radon = inverse.Radon((16, 16), angles)
        y = radon(x).numpy()
        for function, values in ((radon, x), (radon.adjoint, y), (radon.pseudo_inverse, y)):
            assert (
                compute_relative_error(
                    function(values.astype("f")).numpy(), function(values).numpy()
                )
                < 1e-5
            )
