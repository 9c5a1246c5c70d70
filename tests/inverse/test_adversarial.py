from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, optimize

from keras_wiener import inverse

IDENTITY = inverse.Identity()


def make_blobs(count, side, seed):
    noise = np.random.default_rng(seed).normal(size=(count, side, side, 1))
    return (ndimage.gaussian_filter(noise, (0, 3, 3, 0)) > 0).astype(np.float32)


def add_noise(images, seed=0):
    return images + np.random.default_rng(seed).normal(0, 0.2, images.shape).astype(np.float32)


def train_critic(build_critic=None, scale=1.0, count=640):
    keras.utils.set_random_seed(0)
    model = inverse.AdversarialRegularizer(build_critic and build_critic())
    model.compile(keras.optimizers.Adam(3e-3))
    corrupted, clean = scale * add_noise(make_blobs(count, 16, 1)), scale * make_blobs(count, 16, 2)
    model.fit(corrupted, clean, batch_size=8, epochs=2, shuffle=False, verbose=0)
    return model


@pytest.fixture(scope="module")
def critic():
    return train_critic()


@pytest.fixture(scope="module")
def convex_critic():
    return train_critic(inverse.convex_critic, count=320)


@pytest.mark.slow
def test_critic_approximates_distance_to_circle():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)

    def sample_circles(radii):
        angles = rng.uniform(0, 2 * np.pi, len(radii))
        return (radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(np.float32)

    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    network = keras.Sequential([*hidden, keras.layers.Dense(1)])
    model = inverse.AdversarialRegularizer(network, gradient_penalty=20)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, 1500)))
    model.fit(
        sample_circles(rng.uniform(0.3, 1.7, 192_000)),
        sample_circles(np.ones(192_000)),
        batch_size=128,
        verbose=0,
    )
    radii = np.linspace(0.5, 1.5, 400)
    actual = model(sample_circles(radii)) - np.mean(model(sample_circles(np.ones(400))))
    assert np.abs(actual - np.abs(radii - 1)).mean() < 0.03


def test_critic_denoises_other_size_and_saves(critic, tmp_path):
    clean = make_blobs(2, 37, 3)
    y = add_noise(clean)
    actual, history = inverse.reconstruct(IDENTITY, y, critic, noise_level=0.2, return_history=True)
    assert np.std(actual - clean) < 0.1
    assert history.converged.all()
    np.testing.assert_allclose(history.weight, 0.2 * 37, rtol=1e-5)
    critic.save(tmp_path / "critic.keras")
    loaded = keras.saving.load_model(tmp_path / "critic.keras")
    np.testing.assert_allclose(
        inverse.reconstruct(IDENTITY, y, loaded, noise_level=0.2), actual, atol=1e-5
    )


@pytest.mark.slow
def test_training_is_scale_equivariant():
    y = add_noise(make_blobs(2, 16, 3))
    small, large = train_critic(count=32), train_critic(scale=1000.0, count=32)
    np.testing.assert_allclose(large(1000 * y) / 1000, small(y), rtol=1e-2)


@pytest.mark.slow
def test_convex_critic_is_convex_and_minimizer_is_stationary(convex_critic):
    model = convex_critic
    a, b = add_noise(make_blobs(64, 16, 4)), add_noise(make_blobs(64, 16, 5), seed=1)
    assert np.all(model(a + 0.1 * b) + model(a - 0.1 * b) >= 2 * model(a) - 1e-4)
    model.weight = 2.0
    actual = inverse.reconstruct(IDENTITY, a[:2], model, tolerance=1e-6)
    np.testing.assert_allclose(actual - a[:2] + 2.0 * model.gradient(actual), 0, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0.0, 1e-6, 0.02])
def test_small_weights_minimize_the_critic_subject_to_the_data(convex_critic, weight):
    mask = np.random.default_rng(0).random((12, 12)) < 0.5
    is_missing = ~mask[None, ..., None]
    y = np.where(is_missing, 0, make_blobs(1, 12, 6)).astype(np.float64)

    @tf.function(autograph=False)
    def evaluate_critic(x):
        return convex_critic(x)[0], convex_critic.gradient(x)

    def evaluate_objective(vector):
        # At measured pixels the variable is the residual over the root of the weight.
        scale = np.where(is_missing, 1, np.sqrt(weight))
        z = vector.reshape(y.shape)
        score, gradient = (part.numpy() for part in evaluate_critic(y + scale * z))
        residual = np.where(is_missing, 0, z)
        return float(score) + np.sum(residual**2) / 2, (scale * gradient + residual).ravel()

    reference = optimize.minimize(evaluate_objective, np.zeros(144), jac=True, method="L-BFGS-B")
    expected = y + np.where(is_missing, 1, np.sqrt(weight)) * reference.x.reshape(y.shape)
    convex_critic.weight = weight
    actual, history = inverse.reconstruct(inverse.Mask(mask), y, convex_critic, return_history=True)
    assert history.converged.all()
    assert np.std(actual - expected) < 0.05 * np.std(expected)


@pytest.mark.slow
@pytest.mark.parametrize("is_graph", [False, True])
def test_gradient_for_the_critic_weights_raises(critic, is_graph):
    def solve_denoising(y):
        return inverse.reconstruct(IDENTITY, y, critic, noise_level=0.2, max_iterations=3)

    solve = tf.function(solve_denoising, autograph=False) if is_graph else solve_denoising
    with tf.GradientTape() as tape:
        images = solve(tf.constant(add_noise(make_blobs(2, 16, 3))))
    with pytest.raises(tf.errors.InvalidArgumentError, match="has no gradient"):
        tape.gradient(images, critic.trainable_weights)


def test_paper_critic_layer_shapes():
    shapes = [tuple(w.shape) for w in inverse.paper_critic().weights if len(w.shape) > 1]
    assert [shape[-1] for shape in shapes] == [16, 32, 32, 64, 64, 128, 256, 1]
    assert shapes[0] == (5, 5, 1, 16)
    assert shapes[-2] == (8 * 8 * 128, 256)


def test_invalid_arguments_raise(critic):
    images = make_blobs(4, 16, 0)
    with pytest.raises(ValueError, match="untrained"):
        inverse.reconstruct(IDENTITY, images, inverse.AdversarialRegularizer(), noise_level=1)
    with pytest.raises(ValueError, match=r"fit\(corrupted, clean\)"):
        critic.evaluate(images, verbose=0)
    with pytest.raises(ValueError, match="`weight`"):
        inverse.AdversarialRegularizer(weight=-1)
    with pytest.raises(ValueError, match="shape"):
        inverse.reconstruct(IDENTITY, tf.ones([1, 16, 16, 3]), critic, noise_level=1)


def test_released_model_file_gives_same_output():
    """The file holds a scaled Radon, its FBP and a light critic. It must load in every release."""
    model = keras.saving.load_model(Path(__file__).with_name("stored.keras"))
    ramp = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1) / 64
    np.testing.assert_allclose(model(ramp), [0.488193], rtol=1e-4)
