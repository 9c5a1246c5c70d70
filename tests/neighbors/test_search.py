"""Compares distances and shifts with float64 NumPy code that is independent of the library."""

import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import fft, ndimage
from skimage import data, transform

import keras_wiener as kw
from keras_wiener import backend
from keras_wiener.neighbors import batch_search, paired_store, pruned_index, spectrum_store

slow = pytest.mark.slow
SHAPES = [
    (9, 15, 3),
    *(
        pytest.param(shape, marks=slow)
        for shape in [(37, 1), (64, 3), (12, 10, 1), (16, 9, 2), (5, 30, 1), (6, 5, 4, 2)]
    ),
]


def fit_classifier(references, **options):
    return kw.WienerNeighborsClassifier(**options).fit(references, np.arange(len(references)))


def compute_spectrum(signal, circular):
    sizes = signal.shape[:-1]
    lengths = sizes if circular else [fft.next_fast_len(2 * n - 1, real=True) for n in sizes]
    return np.fft.fftn(signal, lengths, range(len(sizes)))


def whiten_signal(signal, prewhitening, circular):
    signal = signal - signal.mean(tuple(range(signal.ndim - 1)))
    spectrum = compute_spectrum(signal / np.linalg.norm(signal), circular)
    if prewhitening < math.inf:
        spectrum /= np.sqrt(np.sum(abs(spectrum) ** 2, -1, keepdims=True) + prewhitening)
    return spectrum / np.sqrt(np.sum(abs(spectrum) ** 2) / spectrum[..., 0].size)


def compute_wiener_distances(queries, references, prewhitening=100, circular=True):
    x, y = (
        np.array([whiten_signal(signal, prewhitening, circular) for signal in signals])
        for signals in (queries, references)
    )
    axes = tuple(range(1, y.ndim - 1))
    peaks = [np.fft.ifftn((row * y.conj()).sum(-1), axes=axes).real.max(axes) for row in x]
    return 1 - np.array(peaks)


def compute_equation11_distances(queries, references, prewhitening, circular):
    def compute_distance(query, reference):
        x, y = compute_spectrum(query, circular), compute_spectrum(reference, circular)
        response = (y.conj() * x + prewhitening) / (abs(y) ** 2 + prewhitening)
        values = np.fft.ifftn(response.mean(-1)).real
        return -np.max((values - values.mean()) / values.std())

    return np.array([[compute_distance(q, r) for r in references] for q in queries])


def assert_nearest(distances, indices, expected):
    """Assert that the result is a sorted selection of the smallest `expected`, up to rounding."""
    np.testing.assert_allclose(distances, np.sort(expected)[:, : indices.shape[1]], atol=3e-6)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, 1), atol=3e-6)
    assert all(len(set(row)) == len(row) for row in indices)


def make_smooth_signals(seed, count, *sizes):
    noise = np.random.default_rng(seed).normal(size=(count, *sizes))
    return ndimage.gaussian_filter(noise, [0] + [1.5] * len(sizes))


def crop_photograph(count, shape):
    """Return crops of `shape`. A 1-D signal is part of a row, and a volume is a stack of rows."""
    rng, photograph = np.random.default_rng(9), data.immunohistochemistry() / 255
    *leading, width, channel_count = shape
    height = math.prod(leading)
    corners = rng.integers([512 - height, 512 - width], size=(count, 2))
    crops = [photograph[i : i + height, j : j + width, :channel_count] for i, j in corners]
    # The noise avoids blank crops, which the NumPy code cannot normalize.
    return np.reshape(crops, (count, *shape)) + rng.normal(0, 1e-4, (count, *shape))


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a few hundred references enough for pruning."""
    monkeypatch.setattr(paired_store, "_compute_max_chunk_size", lambda *_: 2)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("option", "prewhitening", "circular", "compute_distances"),
    [
        ("relative_prewhitening", 2.0, True, compute_wiener_distances),
        ("relative_prewhitening", math.inf, False, compute_wiener_distances),
        ("prewhitening", 0.1, True, compute_equation11_distances),
    ],
)
def test_exact_search_matches_numpy(
    shape, option, prewhitening, circular, compute_distances, monkeypatch
):
    monkeypatch.setattr(spectrum_store, "_CPU_CHUNK_ELEMENTS", 1000)
    monkeypatch.setattr(paired_store, "_MAX_CPU_CHUNK_ELEMENTS", 1000)
    monkeypatch.setattr(batch_search, "_MAX_BATCH_SCORES", 50)
    rng = np.random.default_rng(0)
    references, queries = rng.random((23, *shape)), rng.random((3, *shape))
    expected = compute_distances(queries, references, prewhitening, circular)
    classifier = fit_classifier(
        references, search="exact", circular=circular, **{option: prewhitening}
    )
    distances, indices = classifier.kneighbors(queries, 7)
    np.testing.assert_array_equal(indices, expected.argsort()[:, :7])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], atol=2e-5)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("shape", "prewhitening", "circular"),
    [
        ((16, 18, 1), 100, True),
        pytest.param((67, 1), 100, True, marks=slow),
        pytest.param((17, 21, 3), math.inf, True, marks=slow),
        pytest.param((12, 12, 1), 10, False, marks=slow),
        pytest.param((6, 7, 2), 100, True, marks=slow),
        pytest.param((4, 16, 16, 1), 100, True, marks=slow),
    ],
    ids=str,
)
def test_pruned_search_matches_numpy_on_photographs(shape, prewhitening, circular):
    queries, references = np.split(crop_photograph(441, shape), [40])
    classifier = fit_classifier(references, relative_prewhitening=prewhitening, circular=circular)
    expected = compute_wiener_distances(queries, references, prewhitening, circular)
    assert_nearest(*classifier.kneighbors(queries), expected)


@pytest.mark.usefixtures("small_chunks")
def test_pruned_search_skips_most_rows(monkeypatch):
    scored_counts, score_masked_rows = [], paired_store.PairedStore.score_masked_rows

    def count_rows(store, spectra, masks, **options):
        if spectra.shape[2] == 128 // 2 + 1:  # Full resolution, not the coarse grid.
            scored_counts.append(np.sum(masks))
        return score_masked_rows(store, spectra, masks, **options)

    for name in ("score_masked_rows", "score_dense_rows"):
        monkeypatch.setattr(paired_store.PairedStore, name, count_rows)
    signals = ndimage.gaussian_filter1d(crop_photograph(803, (128, 1)), 3, axis=1)
    fit_classifier(signals[3:]).tensor_function()(tf.constant(signals[:3]))
    assert 0 < sum(scored_counts) < 0.3 * 3 * 400


@pytest.mark.usefixtures("small_chunks")
def test_pruning_keeps_references_whose_bound_equals_their_score():
    """All frequencies of two symmetric bumps agree in phase, so the magnitude bound is tight."""
    widths = np.random.default_rng(0).uniform(3, 3.2, (330, 1, 1))
    bumps = np.exp(-(((np.arange(64)[:, None] - 32) / widths) ** 2))
    queries, references = np.roll(bumps[:30], 5, 1), bumps[30:]
    expected = compute_wiener_distances(queries, references)
    assert_nearest(*fit_classifier(references).kneighbors(queries), expected)


@pytest.mark.usefixtures("small_chunks")
def test_pruned_search_returns_ties_in_index_order():
    references = crop_photograph(301, (16, 16, 1))
    copies, blanks = [3, 40, 41, 100, 177, 298, 300], [8, 9, 60, 201]
    references[copies], references[blanks] = references[3], np.arange(4).reshape(4, 1, 1, 1)
    queries = np.stack([np.roll(references[3], 5, 0) ** 1.1, np.full((16, 16, 1), 0.5)])
    distances, indices = fit_classifier(references).kneighbors(queries, 6)
    assert indices.tolist() == [copies[:6], [*blanks, 0, 1]]
    assert np.ptp(distances[0]) == 0
    np.testing.assert_allclose(distances[1], [0, 0, 0, 0, 1, 1], atol=1e-6)


def test_duplicates_and_pairs_span_batches(monkeypatch):
    monkeypatch.setattr(batch_search, "split_batches", lambda x, _: np.array_split(x, len(x) // 3))
    distinct = crop_photograph(9, (10, 1))
    references = distinct[[0, 1, 2, 0, 1, 2, 3, 3, 0, 4, 5, 6, 7, 2, 8]]
    distances, indices = fit_classifier(references).kneighbors(distinct, 15)
    expected = compute_wiener_distances(distinct, references)
    assert_nearest(distances, indices, expected)
    np.testing.assert_array_equal(indices, expected.argsort(kind="stable"))


@pytest.mark.usefixtures("small_chunks")
def test_pruned_search_over_poses_matches_unpruned_search(monkeypatch):
    queries, references = np.split(crop_photograph(321, (16, 16, 1)), [20])
    options = {"rotations": (-20, 0, 20), "scales": (1, 1.2)}
    outputs = {"return_shift": True, "return_pose": True}
    actual = fit_classifier(references, **options).kneighbors(queries, **outputs)
    monkeypatch.setattr(pruned_index, "_MIN_ROWS_PER_SEED", math.inf)
    expected = fit_classifier(references, **options).kneighbors(queries, **outputs)
    np.testing.assert_allclose(np.dstack(actual), np.dstack(expected), atol=1e-6)


@slow
def test_default_search_matches_numpy_on_thousands_of_photographs():
    queries, references = np.split(crop_photograph(4020, (32, 32, 1)), [20])
    expected = compute_wiener_distances(queries, references)
    assert_nearest(*fit_classifier(references).kneighbors(queries), expected)


def test_equation11_distance_matches_translation_invariant_loss():
    query, *references = np.random.default_rng(1).random((5, 10, 12, 1))
    classifier = fit_classifier(references, prewhitening=0.1, circular=False)
    distances, indices = classifier.kneighbors([query], 4)
    nearest = np.array(references)[indices[0]]
    expected = kw.translation_invariant_loss(nearest, np.array([query] * 4), prewhitening=0.1)
    np.testing.assert_allclose(distances[0], expected, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"shortlist_size": 10}], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shifted_rescaled_copy_is_found_with_its_shift(shape, options):
    rng = np.random.default_rng(2)
    references, axes = rng.random((300, *shape)), range(len(shape) - 1)
    shifts = [[rng.integers(-(n // 2), (n + 1) // 2) for n in shape[:-1]] for _ in range(12)]
    queries = np.array([np.roll(references[21 * i], shift, axes) for i, shift in enumerate(shifts)])
    classifier = fit_classifier(references, **options)
    distances, indices, actual_shifts = classifier.kneighbors(7 * queries - 3, return_shift=True)
    np.testing.assert_array_equal(indices[:, 0], 21 * np.arange(12))
    np.testing.assert_array_equal(actual_shifts[:, 0], shifts)
    assert distances[:, 0].max() < 1e-5 < distances[:, 1].min()


@slow
def test_distances_are_invariant_to_gain_and_offset():
    signals = make_smooth_signals(3, 24, 12, 12)
    options = {"rotations": (0, 10), "n_neighbors": 3}
    expected = fit_classifier(signals[:20], **options).kneighbors(signals[20:])
    for gain, offset in [(1e-200, 0), (1e200, 0), (1, 1e9), (255, -1000)]:
        scaled = signals * gain + offset
        distances, indices = fit_classifier(scaled[:20], **options).kneighbors(scaled[20:])
        np.testing.assert_array_equal(indices, expected[1])
        np.testing.assert_allclose(distances, expected[0], atol=1e-4)


def test_shortlist_rescores_highest_bounds():
    queries, references = np.split(make_smooth_signals(4, 204, 14, 14)[..., None], [4])
    classifier = fit_classifier(references, shortlist_size=8, relative_prewhitening=5)
    query_magnitudes, reference_magnitudes = (
        np.array([abs(whiten_signal(signal, 5, True)).ravel() for signal in signals])
        for signals in (queries, references)
    )
    bounds = query_magnitudes @ reference_magnitudes.T / 14**2
    exact = compute_wiener_distances(queries, references, 5)
    assert (1 - exact <= bounds).all()
    is_shortlisted = bounds >= np.sort(bounds)[:, -8, None]
    assert_nearest(*classifier.kneighbors(queries), np.where(is_shortlisted, exact, np.inf))
    assert_nearest(*classifier.set_params(search="exact").kneighbors(queries), exact)


@slow
@pytest.mark.parametrize(("shape", "count"), [((97, 97, 1), 210), ((96, 96, 3), 260)])
def test_shortlist_reranks_large_images_by_low_band(shape, count, monkeypatch):
    queries, references = np.split(crop_photograph(count + 3, shape), [3])
    expected = fit_classifier(references).kneighbors(queries, return_shift=True)
    candidate_counts, score_references = [], spectrum_store.SpectrumStore.score_references

    def count_candidates(store, spectra, candidates):
        candidate_counts.append(None if candidates is None else candidates.shape[1])
        return score_references(store, spectra, candidates)

    monkeypatch.setattr(spectrum_store.SpectrumStore, "score_references", count_candidates)
    actual = fit_classifier(references, shortlist_size=220).kneighbors(queries, return_shift=True)
    assert candidate_counts == [None if count < 220 else 220, 100]
    np.testing.assert_allclose(np.dstack(actual), np.dstack(expected), atol=1e-5)


@pytest.mark.parametrize("search", [pytest.param("exact", marks=slow), "shortlist"])
def test_copy_without_low_frequencies_is_found(search):
    spectra = np.fft.fft2(np.random.default_rng(10).normal(size=(300, 96, 96)))
    spectra[:, abs(np.fft.fftfreq(96)) < 0.25] = 0
    references = np.fft.ifft2(spectra).real
    queries = np.roll(references[[250, 299]], 7, 2)
    distances, indices = fit_classifier(references, search=search).kneighbors(queries)
    assert indices[:, 0].tolist() == [250, 299]
    assert distances[:, 0].max() < 1e-5


def test_zero_padding_resolves_shifts_beyond_half_the_size():
    photograph = data.camera()
    references = [photograph[top : top + 64, 200:264] for top in (100, 200, 300, 400)]
    classifier = fit_classifier(references, circular=False, relative_prewhitening=1, n_neighbors=1)
    _, indices, shifts = classifier.kneighbors([photograph[165:229, 203:267]], return_shift=True)
    assert (indices[0, 0], *shifts[0, 0]) == (1, 35, -3)


@pytest.mark.parametrize(("angle", "scale", "shift"), [(30, 1, (14, -15)), (-30, 1.25, (-13, 9))])
def test_pose_and_shift_of_pattern_in_corner(angle, scale, shift):
    references = np.pad(make_smooth_signals(5, 12, 16, 16), [(0, 0), (17, 17), (17, 17)]) + 5
    rotated = transform.rotate(references[7] - 5, angle)
    query = ndimage.affine_transform(
        rotated, [1 / scale] * 2, 24.5 - (24.5 + np.array(shift)) / scale
    )
    classifier = fit_classifier(references, rotations=(-30, 0, 30), scales=(0.8, 1, 1.25))
    distances, indices, shifts, poses = classifier.kneighbors(
        [query + 5], 12, return_shift=True, return_pose=True
    )
    assert (indices[0, 0], *poses[0, 0]) == (7, angle, scale)
    assert distances[0, 0] < 0.1
    np.testing.assert_allclose(shifts[0, 0], shift, atol=0.9)
    assert sorted(indices[0]) == list(range(12))
    assert (np.diff(distances) >= 0).all()


@pytest.mark.parametrize("search", ["exact", "shortlist"])
@slow
def test_distance_is_minimum_over_poses(search):
    queries, references = np.split(make_smooth_signals(6, 33, 16, 16), [3])
    classifier, distances_by_pose = fit_classifier(references, search=search), []
    for angle in (-20, 0, 20):
        distances, indices = classifier.set_params(rotations=[angle]).kneighbors(queries, 30)
        distances_by_pose.append(np.take_along_axis(distances, indices.argsort(), 1))
    actual = classifier.set_params(rotations=(-20, 0, 20)).kneighbors(queries)
    assert_nearest(*actual, np.min(distances_by_pose, axis=0))


@slow
def test_stretched_signal_is_found_with_its_scale():
    def make_chirp(rate, scale=1.0, shift=0):
        time = (np.arange(200) - 99.5 - shift) / scale
        return np.sin(0.5 * time + rate * time**2) * np.exp(-((time / 25) ** 2))

    classifier = fit_classifier([make_chirp(rate) for rate in (-0.006, 0, 0.006)], scales=(1, 1.3))
    _, indices, shifts, poses = classifier.kneighbors(
        [make_chirp(0.006, 1.3, 20)], 1, return_shift=True, return_pose=True
    )
    assert (indices[0, 0], poses[0, 0, 1]) == (2, 1.3)
    assert shifts[0, 0, 0] == pytest.approx(20, abs=0.7)


@pytest.mark.parametrize(
    "options", [{}, {"rotations": (-10, 10)}, {"circular": False}, {"search": "shortlist"}], ids=str
)
def test_blank_signals_match_only_each_other(options):
    references = np.random.default_rng(7).random((4, 10, 10))
    references[2] = 0.3
    queries = [np.full((10, 10), 0.7), references[0]]
    classifier = fit_classifier(references, **options)
    distances, indices, shifts = classifier.kneighbors(queries, 4, return_shift=True)
    assert indices[0, 0] == indices[1, 3] == 2
    np.testing.assert_allclose([*distances[0], distances[1, 3]], [0, 1, 1, 1, 1], atol=1e-5)
    np.testing.assert_array_equal(shifts[0, 0], 0)


def test_equation11_distance_is_finite_on_blank_signals():
    classifier = fit_classifier(np.zeros((5, 8, 8)), prewhitening=0.0)
    np.testing.assert_array_equal(classifier.kneighbors(np.zeros((1, 8, 8)))[0], 0)


@pytest.mark.usefixtures("small_chunks")
def test_tensor_function_is_exact_for_any_batch_size(monkeypatch):
    monkeypatch.setattr(batch_search, "_MAX_BATCH_SCORES", 1500)
    queries, references = np.split(crop_photograph(212, (16, 16, 1)), [11])
    classifier = fit_classifier(references)
    classify = tf.function(classifier.tensor_function(), autograph=False).get_concrete_function(
        tf.TensorSpec([None, 16, 16, 1], tf.float64)
    )
    outputs = classify(queries)
    expected = compute_wiener_distances(queries, references)
    assert_nearest(outputs["distances"].numpy(), outputs["indices"].numpy(), expected)
    np.testing.assert_array_equal(outputs["labels"], expected.argmin(1))
    assert classify(queries[:0])["probabilities"].shape == (0, 201)

    queries[0, 0, 0] = np.nan
    is_nan = np.isnan(classify(queries[:2])["distances"])
    assert is_nan[0].all() and not is_nan[1].any()


@slow
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize("options", [{}, {"shortlist_size": 8}, {"prewhitening": 0.1}], ids=str)
def test_tensor_function_compiles_under_xla(options, has_gpu, monkeypatch):
    queries, references = np.split(crop_photograph(104, (16, 16, 1)), [3])
    classifier = fit_classifier(references, **options)
    distances, indices, shifts = classifier.kneighbors(queries, return_shift=True)
    labels = classifier.predict(queries)
    monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda: has_gpu)
    outputs = tf.function(classifier.tensor_function(), autograph=False, jit_compile=True)(queries)
    np.testing.assert_array_equal(outputs["indices"], indices)
    np.testing.assert_array_equal(outputs["shifts"], shifts)
    np.testing.assert_array_equal(outputs["labels"], labels)
    np.testing.assert_allclose(outputs["distances"], distances, atol=2e-5)


@slow
@pytest.mark.parametrize("options", [{}, {"shortlist_size": 8}, {"prewhitening": 0.1}], ids=str)
def test_cpu_graph_does_not_depend_on_visible_gpu(options, monkeypatch):
    references = crop_photograph(700, (40, 40, 1))

    def describe_graph(classify):
        graph = tf.function(classify, autograph=False).get_concrete_function(
            tf.TensorSpec([None, 40, 40, 1])
        )
        definition = graph.graph.as_graph_def(add_shapes=True)
        bodies = [function.node_def for function in definition.library.function]
        nodes = [node for body in [definition.node, *bodies] for node in body]
        return sorted((node.op, str(node.attr.get("_output_shapes"))) for node in nodes)

    expected = describe_graph(fit_classifier(references, **options).tensor_function())
    monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda: True)
    classifier = fit_classifier(references, **options)
    assert describe_graph(classifier.tensor_function()) != expected
    with backend.use_cpu_algorithms():
        classify = classifier.tensor_function()
    assert describe_graph(classify) == expected
