"""Reference implementations in float64 NumPy, on complex FFTs, independent of the library."""

import itertools

import numpy as np
from scipy.fft import next_fast_len


def make_pair(shape, seed=0, dtype=np.float32):
    """Return a target with a decaying spectrum, like a photograph's, and a noisy copy."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=shape)
    y = 0.5 + 0.1 * (y + np.roll(y, 1, axis=1) + np.roll(y, 1, axis=-2))
    return y.astype(dtype), (y + 0.1 * rng.normal(size=shape) + 0.05).astype(dtype)


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)


def compute_fft_lengths(sizes):
    return [next_fast_len(2 * size - 1, real=True) for size in sizes]


def make_lag_grid(shape):
    """Lags with zero at `size // 2`, shape `(*shape, rank)`."""
    return np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2


def compute_laplace_weights(shape):
    exponent, floor = (-0.3, 0.2) if len(shape) == 3 else (-0.2, 0.05)
    radius = np.linalg.norm(make_lag_grid(shape) / (np.array(shape) // 2), axis=-1)
    with np.errstate(divide="ignore"):
        w = 1 - np.exp(-1.5 * radius**exponent)
    return floor + (1 - floor) * (w - w.min()) / (w.max() - w.min())


def compute_spectrum(plane, shape):
    return np.fft.fftn(plane, shape, range(len(shape)))


def compute_plane_filter(y, x, prewhitening, numerator=None, shape=None):
    shape = shape or compute_fft_lengths(y.shape)
    dividend = compute_spectrum(y, shape).conj() * compute_spectrum(x, shape) + (
        prewhitening if numerator is None else numerator
    )
    return np.fft.fftshift(
        np.fft.ifftn(dividend / (abs(compute_spectrum(y, shape)) ** 2 + prewhitening)).real
    )


def standardize_plane(plane):
    centered = plane - plane.mean()
    return centered / (np.linalg.norm(centered) or 1)


def map_planes(function, *arrays):
    """Apply `function` to each sample and channel; the channel axis stays last."""
    planes = [np.moveaxis(np.asarray(array, np.float64), -1, 1) for array in arrays]
    samples = zip(*planes, strict=True)
    return np.moveaxis(np.array([list(map(function, *sample)) for sample in samples]), 1, -1)


def compute_paper_wiener_loss(y, x, prewhitening=250.0, weights=compute_laplace_weights):
    def compute_value(y, x):
        v = compute_plane_filter(y, x, prewhitening)
        delta = ~make_lag_grid(v.shape).any(axis=-1)
        return 0.5 * np.sum((weights(v.shape) * (v - delta)) ** 2)

    return map_planes(compute_value, y, x).mean(axis=-1)


def compute_wiener_loss(
    y, x, *, rho=None, prewhitening=None, amplitude, weights=compute_laplace_weights
):
    """Return each sample's loss, and the gradient of their sum with respect to x."""

    def compute_value_and_gradient(y, x):
        shape, d = compute_fft_lengths(y.shape), x - y
        if rho is None:
            h = compute_spectrum(y, shape).conj() / (
                abs(compute_spectrum(y, shape)) ** 2 + prewhitening
            )
        else:
            u = compute_spectrum(standardize_plane(y), shape)
            h = np.sqrt(8 * rho / y.size) * u.conj() / (abs(u) ** 2 + rho)
        r, w2 = (
            np.fft.ifftn(h * compute_spectrum(d, shape)).real,
            np.fft.ifftshift(weights(shape)) ** 2,
        )
        adjoint = np.fft.ifftn(h.conj() * np.fft.fftn(w2 * r)).real[tuple(map(slice, y.shape))]
        loss = 0.5 * np.sum(w2 * r**2) + amplitude * np.mean(d**2)
        return loss, adjoint + 2 * amplitude * d / d.size

    values = map_planes(lambda y, x: compute_value_and_gradient(y, x)[0], y, x).mean(axis=-1)
    return values, map_planes(lambda y, x: compute_value_and_gradient(y, x)[1], y, x) / y.shape[-1]


def compute_detail_term(y, x):
    """Return one plane's term. Odd sizes are padded with the target's mean; differences wrap."""
    if not y.var():
        return 0.0
    pair = [np.pad(a - y.mean(), [(0, n % 2) for n in y.shape]) for a in (y, x)]
    blocks = [side for n in pair[0].shape for side in (n // 2, 2)]
    total = 0.0
    for order in range(1, y.ndim + 1):
        for axes in itertools.combinations(range(y.ndim), order):
            q, p = pair
            for axis in axes:
                q, p = (np.diff(a, axis=axis, append=a.take([0], axis)) / 2**0.5 for a in (q, p))
            block_axes = tuple(range(1, 2 * y.ndim, 2))
            a, b, e = (np.mean(v.reshape(blocks) ** 2, block_axes) for v in (p, q, p - q))
            denominator = a + b + 0.002 * y.var()
            total += np.mean(((a - b) / denominator) ** 2 + e / denominator / 2)
    return total / (2**y.ndim - 1) * min(1, 10 * y.var() / np.mean((x - y) ** 2))


def compute_detail_loss(y, x):
    """Return each sample's loss with a uniform W, a = 1 and b = 20."""

    def compute_value(y, x):
        pair = y[None, ..., None], x[None, ..., None]
        quadratic, _ = compute_wiener_loss(*pair, rho=1.0, amplitude=1.0, weights=np.ones)
        return quadratic[0] * (1 + 20 * compute_detail_term(y, x))

    return map_planes(compute_value, y, x).mean(axis=-1)


def compute_rayleigh_quotient(y, x, prewhitening, standardized=False):
    def compute_value(y, x):
        v = compute_plane_filter(
            *(map(standardize_plane, (y, x)) if standardized else (y, x)), prewhitening
        )
        return np.sum(((1 - compute_laplace_weights(v.shape)) * v) ** 2) / np.sum(v**2)

    return map_planes(compute_value, y, x).mean(axis=-1)


def compute_paper_invariant_loss(y, x, prewhitening, numerator=None):
    def compute_value(y, x):
        v = compute_plane_filter(y, x, prewhitening, numerator)
        return -np.max((v - v.mean()) / v.std())

    return map_planes(compute_value, y, x).mean(axis=-1)


def compute_correlation_distance(y, x, rho):
    def compute_correlation(y, x):
        a, b = np.fft.fftn(standardize_plane(y)), np.fft.fftn(standardize_plane(x))
        a, b = (
            standardize_plane(np.fft.ifftn(s / np.sqrt(abs(a) ** 2 + rho)).real) for s in (a, b)
        )
        return np.fft.ifftn(np.fft.fftn(a).conj() * np.fft.fftn(b)).real

    return 1 - map_planes(compute_correlation, y, x).mean(axis=-1).reshape(len(y), -1).max(axis=1)


def estimate_gradient(function, point, step=1e-6):
    """Return the gradient of a scalar function by central differences."""
    point, gradient = np.asarray(point, np.float64), np.empty(point.shape)
    for index in np.ndindex(point.shape):
        perturbation = np.zeros(point.shape)
        perturbation[index] = step
        gradient[index] = (function(point + perturbation) - function(point - perturbation)) / (
            2 * step
        )
    return gradient
