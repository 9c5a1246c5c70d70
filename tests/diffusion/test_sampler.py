import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.distance import cdist

import keras_wiener as kw
from keras_wiener import backend
from keras_wiener.diffusion import DivergenceError, Equation10, Schedule, SoftMinimum

RNG = np.random.default_rng(0)
CENTERS, CLASS_FRACTIONS = 4 * RNG.normal(size=(3, 12)), [0.5, 0.3, 0.2]
LABELS = np.repeat(range(3), [300, 180, 120])
REFERENCES = CENTERS[LABELS] + RNG.normal(size=(600, 12))


@pytest.fixture(scope="module")
def sampler():
    return kw.WienerDiffusion(REFERENCES)


def compute_class_fractions(samples):
    distances = cdist(samples, CENTERS)
    assert np.mean(distances.min(axis=1) < 4.6) > 0.85  # True for 95% of the references.
    return np.bincount(distances.argmin(axis=1), minlength=3) / len(samples)


@pytest.mark.parametrize("metropolis", [False, True])
def test_samples_are_novel_and_preserve_class_fractions(sampler, metropolis):
    samples = sampler.sample(640, 0, metropolis=metropolis).numpy()
    np.testing.assert_allclose(compute_class_fractions(samples), CLASS_FRACTIONS, atol=0.06)
    spacing = np.median(np.sort(cdist(REFERENCES, REFERENCES))[:, 1])
    assert 0.55 < np.median(cdist(samples, REFERENCES).min(axis=1)) / spacing < 1
    assert np.sort(cdist(samples, samples))[:, 1].min() > 0.05 * spacing


def test_weights_set_class_fractions(sampler):
    np.testing.assert_array_equal(
        compute_class_fractions(sampler.sample(64, 0, weights=LABELS == 2)), [0, 0, 1]
    )
    weighted = sampler.sample(640, 0, weights=np.array([0, 1, 6])[LABELS])
    np.testing.assert_allclose(compute_class_fractions(weighted), [0, 0.2, 0.8], atol=0.06)
    single_reference_samples = sampler.sample(3, 0, weights=np.arange(600) == 7)
    np.testing.assert_allclose(single_reference_samples, REFERENCES[[7] * 3], atol=1e-4)


def test_seeded_samples_are_independent_of_count(sampler):
    samples = sampler.sample(130, seed=2**40).numpy()
    for count in (0, 1, 65):
        np.testing.assert_array_equal(sampler.sample(count, seed=2**40), samples[:count])
    assert cdist(samples, sampler.sample(64, seed=0)).min() > 0.01
    assert cdist(sampler.sample(2), sampler.sample(2)).min() > 0.01
    frames = sampler.trajectory(130, 2**40, frames=5).numpy()
    np.testing.assert_array_equal(frames[-1], samples)
    assert (np.diff(frames[:-1].std(axis=(1, 2))) < 0).all()


@pytest.mark.parametrize(
    "energy",
    [
        SoftMinimum(),
        pytest.param(Equation10(), marks=pytest.mark.slow),
        pytest.param(Equation10(form="fft"), marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("metropolis", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_xla_chain_matches_uncompiled_chain(energy, metropolis):
    options = {"schedule": Schedule([0.02] * 4, 0.01, 9.0), "metropolis": metropolis}
    uncompiled, compiled = (
        kw.WienerDiffusion(REFERENCES[::20], energy=energy, jit_compile=jit).trajectory(
            5, 0, frames=2, **options
        )
        for jit in (False, True)
    )
    assert np.isfinite(compiled).all() and np.abs(compiled[1] - compiled[0]).max() > 0.1
    compared = slice(1 if metropolis else 2)  # TFP's own noise differs under XLA.
    np.testing.assert_allclose(compiled[compared], uncompiled[compared], atol=1e-3)


@pytest.mark.parametrize(
    "energy",
    [SoftMinimum(), Equation10(), pytest.param(Equation10(form="fft"), marks=pytest.mark.slow)],
)
def test_exported_graph_is_independent_of_gpu(monkeypatch, energy):
    # These references span several tiles on a CPU, and one on a GPU.
    references = np.random.default_rng(3).normal(size=(3000, 12))
    operations, samples = [], []
    for has_gpu in (False, True):
        monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda value=has_gpu: value)
        sampler = kw.WienerDiffusion(references, energy=energy)
        with backend.use_cpu_algorithms():
            function = tf.function(sampler.seeded(schedule=Schedule(1e-4, 0.01)), autograph=False)
            trace = function.get_concrete_function(tf.TensorSpec([None], tf.int64))
        graph = trace.graph.as_graph_def(add_shapes=True)
        bodies = [graph.node, *(body.node_def for body in graph.library.function)]
        operations.append(
            sorted((node.op, str(node.attr["_output_shapes"])) for body in bodies for node in body)
        )
        samples.append(trace(tf.constant([1, 2], tf.int64)))
    assert operations[0] == operations[1]
    np.testing.assert_array_equal(*samples)


def test_samples_are_equivariant_to_coordinate_scale_and_offset(sampler):
    unit, offset = np.logspace(-30, 30, 12), np.logspace(-24, 36, 12)
    rescaled = kw.WienerDiffusion(REFERENCES * unit + offset).sample(20, 0)
    np.testing.assert_allclose((rescaled - offset) / unit, sampler.sample(20, 0), atol=2e-3)


def test_samples_cover_unit_circle():
    angles = np.random.default_rng(1).uniform(0, 2 * np.pi, 2000)
    x, y = np.transpose(kw.WienerDiffusion(np.c_[np.cos(angles), np.sin(angles)]).sample(256, 0))
    np.testing.assert_allclose(np.hypot(x, y), 1, atol=0.01)
    assert np.histogram(np.arctan2(y, x), 4)[0].min() > 40


def test_completion_preserves_known_values_and_class(sampler):
    known = CENTERS[np.arange(30) % 3]
    known[:, 5:] = np.nan
    completed = sampler.sample(30, 0, known=known).numpy()
    np.testing.assert_array_equal(completed[:, :5], known[:, :5])
    np.testing.assert_array_equal(
        cdist(completed[:, 5:], CENTERS[:, 5:]).argmin(1), np.arange(30) % 3
    )
    masked = sampler.sample(1, 0, known=CENTERS[0], mask=np.arange(12) < 5)
    np.testing.assert_array_equal(masked, completed[:1])


def test_images_support_both_data_formats():
    rng = np.random.default_rng(2)
    patterns = rng.integers(40, 200, (2, 8, 6, 3))
    images = (patterns[np.arange(40) % 2] + rng.integers(20, size=(40, 8, 6, 3))).astype(np.uint8)
    images[:, 0, 0] = 9
    samples = kw.WienerDiffusion(images).sample(12, 0).numpy()
    errors = np.abs(samples[:, None] - patterns - 10)[:, :, 1:].mean(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 6 and set(errors.argmin(axis=1)) == {0, 1}
    assert samples.dtype == np.float32 and (samples[:, 0, 0] == 9).all()
    first = kw.WienerDiffusion(np.moveaxis(images, -1, 1), data_format="channels_first")
    last_energy = kw.WienerDiffusion(images).energy(samples)
    np.testing.assert_allclose(first.energy(np.moveaxis(samples, -1, 1)), last_energy, rtol=1e-4)


@pytest.mark.parametrize("energy", [SoftMinimum(), Equation10(standardize=True)])
@pytest.mark.parametrize("references", [[[0.1, -2.0, 0.0]], [[0.1, -2.0, 0.0]] * 7])
def test_single_distinct_reference_is_returned(references, energy):
    samples = kw.WienerDiffusion(references, energy=energy).sample(2, 0)
    np.testing.assert_array_equal(samples, references[:1] * 2)


def test_exact_duplicates_count_as_one_reference(sampler):
    repeated = kw.WienerDiffusion(np.repeat(REFERENCES, 4, axis=0))
    np.testing.assert_allclose(repeated.sample(8, 0), sampler.sample(8, 0), atol=1e-3)
    assert repeated.closest(REFERENCES[5:6], 2)[0][0, 0] == 20


def test_closest_filter_of_reference_is_delta(sampler):
    indices, filters = sampler.closest(REFERENCES[[3, 500]])
    assert filters.shape == (2, 30, 24, 1)
    np.testing.assert_array_equal(indices[:, 0], [3, 500])
    np.testing.assert_allclose(filters[:, 0, :, 0], np.eye(24)[[12, 12]], atol=1e-5)


@pytest.mark.parametrize("steps", [8, 300])
def test_divergence_error_names_step_sizes(sampler, steps):
    with pytest.raises(DivergenceError, match="step_sizes"):
        sampler.sample(2, 0, schedule=Schedule([10.0] * steps, 0.1))


@pytest.mark.parametrize(
    ("references", "options", "message"),
    [
        ([], {}, "at least one"),
        (REFERENCES[:0], {}, "at least one"),
        ([[1, 2], [3, np.nan]], {}, "NaN .* signal 1"),
        (REFERENCES, {"energy": "equation10"}, "`energy`"),
        (REFERENCES * 1e30, {"energy": Equation10()}, "rescale"),
        (np.ones((2, 8, 8)), {"energy": Equation10(form="products")}, "`form`"),
    ],
)
def test_invalid_references_raise(references, options, message):
    with pytest.raises(ValueError, match=message):
        kw.WienerDiffusion(references, **options)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"seed": -1}, "seed"),
        ({"steps": 0}, "steps"),
        ({"steps": 5, "schedule": Schedule(1, 1)}, "schedule"),
        ({"weights": LABELS == 5}, "weights"),
        ({"weights": [1, 2]}, "weights"),
        ({"weights": LABELS - 1}, "weights"),
        ({"known": np.zeros(5)}, "known"),
        ({"known": np.full(12, np.nan), "mask": np.ones(12)}, "known"),
        ({"known": np.zeros(12), "mask": np.full(12, 0.5)}, "mask"),
        ({"mask": np.ones(12)}, "known"),
    ],
)
def test_invalid_option_error_names_argument(sampler, options, name):
    with pytest.raises(ValueError, match=f"argument `{name}`"):
        sampler.sample(2, **options)
