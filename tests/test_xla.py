"""The GPU's code paths, which disable tiling and run under XLA, match the CPU's."""

import numpy as np
import pytest
import tensorflow as tf

import keras_wiener as kw
from keras_wiener import backend

IMAGES = np.random.default_rng(0).random((40, 10, 12, 1), np.float32)


def compute_loss_gradient(jit_compile):
    def compute_gradient(a, b):
        return tf.gradients(kw.WienerLoss()(a, b), b)[0]

    return 1e3 * tf.function(compute_gradient, jit_compile=jit_compile)(IMAGES[:4], IMAGES[4:8])


def draw_samples(jit_compile):
    return kw.WienerDiffusion(IMAGES[:, 0, :, 0], jit_compile=jit_compile).sample(3, 0, steps=4)


def search_neighbors(jit_compile):
    classifier = kw.WienerNeighborsClassifier(3, shortlist_size=20).fit(IMAGES, np.arange(40) % 4)
    outputs = tf.function(classifier.tensor_function(), jit_compile=jit_compile)(IMAGES[:4, ::-1])
    return np.hstack([outputs["distances"], outputs["probabilities"], outputs["shifts"][:, 0]])


@pytest.mark.parametrize(
    "compute",
    [
        compute_loss_gradient,
        pytest.param(draw_samples, marks=pytest.mark.slow),
        pytest.param(search_neighbors, marks=pytest.mark.slow),
    ],
)
def test_gpu_code_path_under_xla_matches_cpu(compute, monkeypatch):
    expected = compute(False)
    monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda: True)
    np.testing.assert_allclose(compute(True), expected, atol=1e-3)
