"""Both energies against float64 NumPy that forms every filter, and against finite differences."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import fft, linalg, optimize, special, stats

import keras_wiener as kw
from keras_wiener.diffusion import Equation10, SoftMinimum
from keras_wiener.diffusion.energies import soft_minimum


def compute_equation_10(x, references, weights, penalty, gamma, prewhitening):
    axes = tuple(range(x.ndim - 1))
    total = 0
    for y, weight in zip(references, weights, strict=True):
        X, Y = (np.fft.fftn(signal, penalty.shape, axes) for signal in (x, y))
        v = np.fft.ifftn(
            (Y.conj() * X + prewhitening) / (abs(Y) ** 2 + prewhitening), axes=axes
        ).real
        quotient = np.sum((np.fft.ifftshift(penalty)[..., None] * v) ** 2, axes) / np.sum(
            v**2, axes
        )
        total += weight * np.mean(quotient / 2 + gamma / 2 * (v[(0,) * len(axes)] - 1) ** 2)
    return total


def compute_value_and_gradient(sampler, signals, weights=None):
    signals = tf.constant(signals)
    with tf.GradientTape() as tape:
        tape.watch(signals)
        value = sampler.energy(signals, weights)
    return value.numpy(), tape.gradient(value, signals).numpy()


def compute_directional_derivative(function, x, direction, step):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((31, 1), "products"),
        ((8, 1), "products"),
        ((31, 1), "fft"),
        ((6, 7, 3), None),
        ((4, 3, 5, 1), None),
    ],
)
def test_equation_10_matches_numpy(shape, form):
    rng = np.random.default_rng(0)
    references, signals, weights = (
        rng.normal(size=(7, *shape)),
        rng.normal(size=(2, *shape)),
        rng.random(7),
    )
    penalty = rng.random([fft.next_fast_len(2 * n - 1, real=True) for n in shape[:-1]])
    energy = Equation10(gamma=0.7, prewhitening=0.3, weighting=penalty, form=form)
    values, gradients = compute_value_and_gradient(
        kw.WienerDiffusion(references, energy=energy), signals, weights
    )

    def compute_expected(x):
        return compute_equation_10(x, references, weights, penalty, 0.7, 0.3)

    direction = rng.normal(size=shape)
    np.testing.assert_allclose(values, [compute_expected(x) for x in signals], rtol=1e-5)
    assert np.sum(gradients[1] * direction) == pytest.approx(
        compute_directional_derivative(compute_expected, signals[1], direction, 1e-6), rel=1e-3
    )


def test_product_form_matches_fft_form_over_many_tiles():
    rng = np.random.default_rng(1)
    references, signals = rng.normal(size=(1301, 51)), rng.normal(size=(3, 51))
    samplers = [
        kw.WienerDiffusion(references, energy=Equation10(form=f)) for f in ("products", "fft")
    ]
    first, second = (compute_value_and_gradient(sampler, signals) for sampler in samplers)
    np.testing.assert_allclose(first[0], second[0], rtol=1e-5)
    np.testing.assert_allclose(first[1], second[1], atol=1e-4 * np.abs(second[1]).max())
    np.testing.assert_array_equal(*(sampler.closest(signals, 5)[0] for sampler in samplers))


def test_equation_10_counts_a_repeated_reference_twice():
    references = np.random.default_rng(2).normal(size=(3, 9))
    repeated = kw.WienerDiffusion(references[[0, 1, 0]], energy=Equation10()).energy(references[2:])
    distinct = kw.WienerDiffusion(references[:2], energy=Equation10())
    np.testing.assert_allclose(repeated, distinct.energy(references[2:], [2, 1]), rtol=1e-6)


def test_soft_minimum_matches_gaussian_mixture_density():
    rng, size, temperature, variance = np.random.default_rng(3), 6, 0.8, 0.3
    references, signals = rng.normal(size=(5, size)), rng.normal(size=(4, size))
    weights = rng.random(5)

    def compute_expected(x):
        densities = []
        for y in references:
            covariance = variance / size * linalg.circulant(y) @ linalg.circulant(y).T
            densities.append(
                stats.multivariate_normal(y, covariance + temperature * np.eye(size)).logpdf(x)
            )
        constant = size / 2 * np.log(2 * np.pi * temperature)
        return -temperature * (special.logsumexp(densities, b=weights) + constant)

    bound = SoftMinimum().bind_references(tf.constant(references[:, None], tf.float32))
    states = tf.constant(signals[:, None], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(states)
        arguments = (temperature, np.log(weights), [variance / size, 1])
        values = bound(states, *(tf.constant(x, tf.float32) for x in arguments))
    np.testing.assert_allclose(values, [compute_expected(x) for x in signals], rtol=1e-5)
    gradient = [
        compute_directional_derivative(compute_expected, signals[0], direction, 1e-6)
        for direction in np.eye(size)
    ]
    np.testing.assert_allclose(tape.gradient(values, states)[0, 0], gradient, atol=1e-5)


@pytest.mark.parametrize("shape", [(10,), (6, 7), (5, 4, 3)])
def test_soft_minimum_gradient_matches_finite_differences(shape):
    rng = np.random.default_rng(4)
    references = rng.normal(size=(60, *shape))
    sampler, signals = kw.WienerDiffusion(references), 0.8 * references[:3] + 0.1
    direction = rng.normal(size=signals.shape)
    actual = (
        (compute_value_and_gradient(sampler, signals)[1] * direction).reshape(3, -1).sum(axis=1)
    )
    np.testing.assert_allclose(
        actual, compute_directional_derivative(sampler.energy, signals, direction, 4e-3), atol=0.02
    )


@pytest.mark.parametrize("logit_std", [0.1, 3, 300])
@pytest.mark.parametrize(("columns", "neighbors"), [(9, 1), (9, 3), (2001, 2), (2001, 4)])
def test_capped_softmax_matches_root_search(logit_std, columns, neighbors):
    logits = logit_std * np.random.default_rng(5).normal(size=(6, columns)).astype(np.float32)
    logits[:, 5:8] = -np.inf
    probabilities, values = soft_minimum._compute_capped_softmax(
        tf.constant(logits), tf.constant(neighbors * 1.0), 4
    )
    for row, actual, value in zip(logits.astype(float), probabilities, values, strict=True):

        def compute_probabilities(shift, row=row):
            return np.exp(np.minimum(row + shift, -np.log(neighbors)))

        expected = compute_probabilities(
            optimize.brentq(lambda s: compute_probabilities(s).sum() - 1 + 1e-9, -5e3, 5e3)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        is_positive = expected > 0
        minimum = expected[is_positive] @ (np.log(expected[is_positive]) - row[is_positive])
        assert float(value) == pytest.approx(minimum, rel=1e-5, abs=1e-5)
