"""`converged=True` must mean near the minimizer, which ADMM on dense float64 matrices computes."""

import functools

import numpy as np
import pytest
from scipy import linalg, optimize
from skimage import data, transform

from keras_wiener import inverse

SHAPE = (12, 10)
PIXEL_COUNT = np.prod(SHAPE)
IMAGE = transform.resize(data.camera() / 255, SHAPE)
OPERATORS = {
    "identity": inverse.Identity(SHAPE),
    "mask": inverse.Mask(np.random.default_rng(0).random(SHAPE) < 0.5),
    "radon": inverse.Radon(SHAPE, 4),
    "fourier": inverse.SubsampledFourier(inverse.line_mask(SHAPE, 0.4)),
    "blur": inverse.Blur(SHAPE, inverse.gaussian_kernel(0.6)),
}


def apply_differences(regularizer_class, variables):
    """Return the weighted fields Kx of one channel, as `(terms, components, height, width)`."""

    def pad_field(*components):
        field = np.zeros((3, *SHAPE))
        for target, (values, row, column) in zip(field, components, strict=False):
            target[row : row + values.shape[0], column : column + values.shape[1]] = values
        return field

    def compute_symmetric_gradient(vertical, horizontal):
        mixed = (np.diff(vertical, axis=1) + np.diff(horizontal, axis=0)) / np.sqrt(2)
        return pad_field(
            (np.diff(vertical, axis=0), 1, 0), (np.diff(horizontal, axis=1), 0, 1), (mixed, 0, 0)
        )

    image = variables[:PIXEL_COUNT].reshape(SHAPE)
    vertical, horizontal = np.diff(image, axis=0), np.diff(image, axis=1)
    if regularizer_class is inverse.TV:
        return np.stack([pad_field((vertical, 0, 0), (horizontal, 0, 0))])
    if regularizer_class is inverse.SecondOrderTV:
        return np.stack([compute_symmetric_gradient(vertical, horizontal)])
    v, w = np.split(variables[PIXEL_COUNT:], [vertical.size])
    v, w = v.reshape(vertical.shape), w.reshape(horizontal.shape)
    first_order = pad_field((vertical - v, 0, 0), (horizontal - w, 0, 0))
    return np.stack([first_order, 2 * compute_symmetric_gradient(v, w)])


@functools.cache
def build_matrices(operator_name, regularizer_class):
    """Return dense A and K, which act on the image followed by any auxiliary variables."""
    size = 3 * PIXEL_COUNT - sum(SHAPE) if regularizer_class is inverse.TGV else PIXEL_COUNT
    basis = np.eye(size)
    a = OPERATORS[operator_name](basis[:, :PIXEL_COUNT].reshape(size, *SHAPE, 1))
    k = np.stack([apply_differences(regularizer_class, vector).ravel() for vector in basis], 1)
    return a.numpy().reshape(size, -1).T, k


def solve_with_admm(a, k, y, weight):
    """Return the minimizer and its objective. A weight of 0 constrains x to least squares."""
    rho = 20 / max(weight / np.linalg.norm(a, 2) ** 2, 1)
    if weight:
        solution = np.linalg.inv(a.conj().T @ a + weight * rho * k.T @ k)
        base, gain = solution @ a.conj().T @ y, weight * rho * solution @ k.T
    else:
        null_space, least_squares = linalg.null_space(a, 1e-8), np.linalg.pinv(a, 1e-8) @ y
        gain = null_space @ np.linalg.pinv(k @ null_space)
        base = least_squares - gain @ k @ least_squares
    intercept, slope = k @ base, k @ gain
    z = u = np.zeros(len(k))
    for _ in range(2000):
        fields = (intercept + slope @ (z - u) + u).reshape(-1, 3, PIXEL_COUNT)
        u = (fields / np.maximum(rho * np.linalg.norm(fields, axis=1, keepdims=True), 1)).ravel()
        z = fields.ravel() - u
    x = base + gain @ (z - u)
    penalty = np.linalg.norm((k @ x).reshape(-1, 3, PIXEL_COUNT), axis=1).sum()
    return x[:PIXEL_COUNT].reshape(SHAPE), np.linalg.norm(a @ x - y) ** 2 / 2 + weight * penalty


def compute_errors(images, expected):
    """Return the root mean square errors, relative to the standard deviation of the image."""
    return np.sqrt(np.mean(np.abs(images[..., 0] - expected) ** 2, (1, 2))) / IMAGE.std()


QUICK_CASES = {("mask", inverse.TV), ("fourier", inverse.TV)}


@pytest.mark.parametrize(
    ("operator_name", "regularizer_class"),
    [
        pytest.param(name, cls, marks=() if (name, cls) in QUICK_CASES else pytest.mark.slow)
        for name in OPERATORS
        for cls in (inverse.TV, inverse.SecondOrderTV, inverse.TGV)
        if cls is inverse.TV or name in ("mask", "radon")
    ],
)
def test_converged_images_match_admm_at_any_weight_scale_and_offset(
    operator_name, regularizer_class
):
    operator = OPERATORS[operator_name]
    a, k = build_matrices(operator_name, regularizer_class)
    y = operator(IMAGE[None, ..., None]).numpy()
    # Noise outside the range of A makes the measurements inconsistent.
    y = y + np.random.default_rng(1).normal(0, 0.02, y.shape)
    constant_response = operator(np.ones((1, *SHAPE, 1))).numpy()
    levels = operator.noise_gain() * np.array([0, 1e-7, 1e-3, 0.05, 1, 1000])
    dtype = np.complex64 if operator.is_complex else np.float32
    references = None
    for scale, offset in [(1, 0), (1e-6, 0), (1, 300), (1e5, -1000)]:
        measurements = np.repeat(scale * (y + offset * constant_response), len(levels), 0)
        images, history = inverse.reconstruct(
            operator,
            measurements.astype(dtype),
            regularizer_class(),
            noise_level=scale * levels,
            return_history=True,
        )
        references = references or [
            solve_with_admm(a, k, y.ravel(), float(weight)) for weight in history.weight
        ]
        expected, objectives = map(np.array, zip(*references, strict=True))
        assert history.converged.all()
        np.testing.assert_array_less(
            compute_errors(images.numpy() / scale - offset, expected), 0.03
        )
        np.testing.assert_allclose(history.objective[2:5, -1] / scale**2, objectives[2:5], 0.02)


@pytest.mark.parametrize("initial_value", [0, 5])
def test_constant_initial_image_reaches_minimizer(initial_value):
    y = OPERATORS["mask"](IMAGE[None, ..., None]).numpy()
    initial = np.full((1, *SHAPE, 1), initial_value)
    images = inverse.reconstruct(
        OPERATORS["mask"], y.astype("f"), inverse.TV(0.01), initial=initial
    )
    expected, _ = solve_with_admm(*build_matrices("mask", inverse.TV), y.ravel(), 0.01)
    assert compute_errors(images.numpy(), expected) < 0.03


@pytest.mark.parametrize("value", [0, 0.3, -7e4])
def test_constant_image_converges_to_itself(value):
    y = OPERATORS["mask"](np.full((1, *SHAPE, 1), value, np.float32))
    for weight in (0, 0.1):
        images = inverse.reconstruct(OPERATORS["mask"], y, inverse.TV(weight))
        np.testing.assert_allclose(images, value, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_axis_weights_scale_like_weight(factor):
    y = OPERATORS["radon"](IMAGE[None, ..., None]).numpy()
    regularizer = inverse.TV(0.1 / factor, (factor, factor))
    images = inverse.reconstruct(OPERATORS["radon"], y, regularizer)
    expected, _ = solve_with_admm(*build_matrices("radon", inverse.TV), y.ravel(), 0.1)
    assert compute_errors(images.numpy(), expected) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("operator_name", ["identity", "blur"])
def test_zero_weight_with_constraint_matches_nonnegative_least_squares(operator_name):
    operator = OPERATORS[operator_name]
    y = operator(IMAGE[None, ..., None] - 0.4).numpy()
    images = inverse.reconstruct(operator, y, inverse.TV(0), nonnegative=True).numpy()
    expected, _ = optimize.nnls(build_matrices(operator_name, inverse.TV)[0], y.ravel())
    assert images.min() == 0
    assert compute_errors(images, expected.reshape(SHAPE)) < 0.01
