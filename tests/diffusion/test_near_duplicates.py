"""Near-duplicate references, against sets whose true groups are known by construction."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from skimage import data

import keras_wiener as kw
from keras_wiener.diffusion import Equation10, SoftMinimum
from keras_wiener.diffusion.near_duplicates import group_near_duplicates
from keras_wiener.diffusion.spanning_tree import build_spanning_tree

FACES = data.lfw_subset()[:20]
BURST_SIZES = {
    "pairs": [2] * 20,
    "four": [4] * 20,
    "fifty": [50] * 20,
    "uneven": list(range(1, 41, 2)),
    "one_large": [50] + [1] * 19,
    "some": [1, 4] * 10,
}


def add_noise(signals, rng, std=2 / 255):
    return signals + rng.normal(0, std, signals.shape)


def compress_as_jpeg(images, rng):
    decoded = []
    for image in np.uint8(255 * add_noise(images, rng, 1 / 255).clip(0, 1)):
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "JPEG", quality=int(rng.integers(80, 96)))
        decoded.append(np.asarray(Image.open(buffer)) / 255)
    return np.stack(decoded)


def find_representatives(signals):
    rows = signals.reshape(len(signals), -1)
    stds = rows.std(axis=0) if signals.ndim == 2 else np.full(rows.shape[1], rows.std())
    standardized = np.float32((rows - rows.mean(axis=0)) / stds)
    return group_near_duplicates(standardized, stds, SoftMinimum().duplicate_tolerance)


def assert_groups_equal(signals, group_ids):
    _, first_indices, inverse = np.unique(group_ids, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(find_representatives(signals), first_indices[inverse])


@pytest.mark.parametrize("distort", [add_noise, compress_as_jpeg])
@pytest.mark.parametrize("sizes", BURST_SIZES.values(), ids=BURST_SIZES)
def test_image_bursts_are_grouped(sizes, distort):
    rng = np.random.default_rng(0)
    group_ids = rng.permutation(np.repeat(range(20), sizes))
    assert_groups_equal(distort(FACES[group_ids], rng), group_ids)


@pytest.mark.parametrize("seed", range(5))
def test_vector_bursts_are_grouped_in_any_units(seed):
    rng = np.random.default_rng(seed)
    length = rng.integers(8, 100)
    group_ids = rng.permutation(np.repeat(range(600), rng.choice([1, 1, 2, 4, 20], 600)))
    vectors = add_noise(rng.normal(size=(600, length))[group_ids], rng, 0.01)
    assert_groups_equal(vectors * np.logspace(-9, 9, length), group_ids)


def test_bursts_are_grouped_if_most_entries_hold_only_noise():
    group_ids = np.repeat(range(20), 4)
    vectors = np.pad(FACES, ((0, 0), (9, 9), (9, 9))).reshape(20, -1)[group_ids]
    assert_groups_equal(add_noise(vectors, np.random.default_rng(0)), group_ids)


def test_entries_in_small_units_distinguish_references():
    rng = np.random.default_rng(0)
    vectors = np.c_[np.eye(30)[rng.integers(30, size=600)], 0.01 * rng.normal(size=(600, 20))]
    assert_groups_equal(vectors, np.arange(600))


@pytest.mark.parametrize("burst_size", [1, 3])
@pytest.mark.parametrize(
    ("class_count", "class_size", "separation"),
    [(2, 250, 4), (2, 20, 1000), (3, 200, 100), (5, 30, 30), (10, 100, 10)],
)
def test_classes_keep_their_members(class_count, class_size, separation, burst_size):
    rng = np.random.default_rng(0)
    centers = np.repeat(separation * rng.normal(size=(class_count, 16)), class_size, axis=0)
    group_ids = np.repeat(range(len(centers)), burst_size)
    assert_groups_equal(add_noise(add_noise(centers, rng, 1)[group_ids], rng), group_ids)


def test_distant_outliers_do_not_collapse_the_rest():
    vectors = np.random.default_rng(0).normal(size=(1000, 16))
    vectors[:30] *= 1000
    assert_groups_equal(vectors, np.arange(1000))


@pytest.mark.parametrize("dimension", [1, 2, 3, 12])
@pytest.mark.parametrize("count", [2, 3, 6, 20, 200, 1500])
def test_independent_samples_are_not_grouped(count, dimension):
    rng = np.random.default_rng(count)
    for _ in range(3):
        embedded = rng.normal(size=(count, dimension)) @ rng.normal(size=(dimension, 12))
        assert_groups_equal(embedded, np.arange(count))


@pytest.mark.parametrize("count", [300, 1500])
def test_spanning_tree_is_connected_and_nearly_minimal(count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count, 3))
    distances = cdist(points, points)
    tree = np.zeros_like(distances)
    edges = tuple(build_spanning_tree(points, rng))
    tree[edges] = distances[edges]
    assert len(edges[0]) == count - 1 and csgraph.connected_components(tree)[0] == 1
    assert tree.sum() < 1.03 * csgraph.minimum_spanning_tree(distances).sum()


@pytest.mark.parametrize("shape", [pytest.param((25, 25), marks=pytest.mark.slow), (625,)])
def test_bursts_sample_like_exact_duplicates(shape):
    rng = np.random.default_rng(0)
    group_ids = np.repeat(range(20), BURST_SIZES["uneven"])
    duplicates = FACES.reshape(20, *shape)[group_ids]
    exact = kw.WienerDiffusion(duplicates)
    bursts = kw.WienerDiffusion(add_noise(duplicates, rng, 1e-4))
    weights = rng.random(len(group_ids)) * (group_ids > 2)
    known = np.where(rng.random(shape) < 0.1, duplicates[-1], np.nan)
    for options in ({}, {"weights": weights}, {"known": known}):
        actual, expected = (x.sample(8, 0, steps=10, **options) for x in (bursts, exact))
        np.testing.assert_allclose(actual, expected, atol=0.01)
    np.testing.assert_allclose(
        bursts.seeded(steps=10)(np.array([3])), exact.sample(1, 3, steps=10), atol=0.01
    )
    indices = bursts.closest(duplicates[-1:])[0].numpy()[0]
    assert indices[0] == 19**2
    np.testing.assert_array_equal(np.sort(indices), np.arange(20) ** 2)


def test_samples_from_bursts_are_not_copies():
    bursts = add_noise(np.repeat(FACES, 4, axis=0), np.random.default_rng(0))
    distances = []
    for references in (FACES, bursts):
        samples = kw.WienerDiffusion(references).sample(32, 0, steps=20).numpy()
        distances.append(np.median(cdist(samples.reshape(32, -1), FACES.reshape(20, -1)).min(1)))
    assert distances[1] == pytest.approx(distances[0], rel=0.1)


@pytest.mark.parametrize("energy", [SoftMinimum(duplicate_tolerance=0), Equation10()])
def test_energies_without_tolerance_keep_near_duplicates(energy):
    rng = np.random.default_rng(0)
    bursts = add_noise(np.repeat(rng.normal(size=(20, 16)), 2, axis=0), rng)
    assert kw.WienerDiffusion(bursts, energy=energy).closest(bursts[:1], 99)[0].shape == (1, 40)


@pytest.mark.parametrize("tolerance", [-0.1, 0.6, np.nan])
def test_invalid_tolerance_raises(tolerance):
    with pytest.raises(ValueError, match="duplicate_tolerance"):
        SoftMinimum(duplicate_tolerance=tolerance)
