import numpy as np
import pytest
import tensorflow as tf

from keras_wiener.neighbors import mixed_radix, paired_store, slab_fft
from keras_wiener.neighbors.correlation import FftCorrelator, select_correlator
from keras_wiener.neighbors.low_band import LowBand
from keras_wiener.neighbors.paired_store import PairedStore

MATMUL_LENGTHS = [(512,), (45,), (4096,), (40, 40), (37, 41), (128, 128), (15, 100), (16, 12, 20)]
FFT_LENGTHS = [(509,), (3, 40), (160, 160)]


def make_spectra(count, channel_count, lengths):
    signals = np.random.default_rng(0).normal(size=(count, channel_count, *lengths))
    return np.fft.rfftn(signals / np.sqrt(signals[0].size), axes=range(2, signals.ndim))


def correlate_first(spectra, lengths):
    """Return the correlations of the first spectrum with each of the others."""
    products = (spectra[0] * spectra[1:].conj()).sum(1)
    return np.fft.irfftn(products, lengths, range(1, products.ndim))


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("lengths", MATMUL_LENGTHS + FFT_LENGTHS, ids=str)
def test_correlator_matches_numpy_at_every_lag(lengths, channel_count, monkeypatch):
    monkeypatch.setattr(mixed_radix, "_MAX_COST", 400)  # The limit with AVX-512.
    spectra = make_spectra(4, channel_count, lengths)
    expected = correlate_first(spectra, lengths)

    correlator, tensor = (
        select_correlator(lengths, channel_count),
        tf.constant(spectra, "complex64"),
    )
    assert isinstance(correlator, FftCorrelator) == (lengths in FFT_LENGTHS)
    references = correlator.load_references(correlator.pack_references(tensor[1:]))
    actual = correlator.correlate_chunk(correlator.prepare_query(tensor[0]), references)
    values = np.moveaxis(actual.values, actual.axis, 0)
    if actual.odd_component is not None:
        values = np.concatenate([values + actual.odd_component, values - actual.odd_component])
    assert len(np.unique(actual.lags, axis=0)) == np.prod(lengths)
    np.testing.assert_allclose(values.T, expected[:, *actual.lags.T], atol=1e-5 * expected.max())


@pytest.mark.parametrize("lengths", [(45,), (512,), (9, 14), (190, 191), (4, 5, 6)], ids=str)
def test_paired_store_matches_numpy(lengths):
    spectra = make_spectra(15, 2, lengths)
    expected = correlate_first(spectra, lengths).reshape(7, 2, -1).max(-1)
    query, *batches = tf.split(tf.constant(spectra, tf.complex64), [1, 4, 10])
    store = PairedStore(7, 2, lengths)
    for batch in batches:
        store.append_spectra(batch)
    store.finalize_rows()

    actual = store.score_references(query, tf.constant([[6, 0, 3]]))
    np.testing.assert_allclose(actual[0], expected[[6, 0, 3]], atol=1e-6)
    masks = np.array([[0, 1, 1, 0, 0, 0, 1], [0] * 7, [1] * 7], bool)
    actual = store.score_masked_rows(tf.repeat(query, 3, 0), tf.constant(masks))
    np.testing.assert_allclose(actual, np.where(masks, expected.max(1), -np.inf), atol=1e-6)


def fill_store(count, channel_count, lengths):
    """Return a store of `count` rows, three queries, and the higher peak of each row for each."""
    queries, references = np.split(make_spectra(3 + 2 * count, channel_count, lengths), [3])
    store = PairedStore(count, channel_count, lengths)
    store.append_spectra(tf.constant(references, tf.complex64))
    store.finalize_rows()
    correlations = [correlate_first(np.vstack([x[None], references]), lengths) for x in queries]
    peaks = np.reshape(correlations, (3, count, -1)).max(-1)
    return store, tf.constant(queries, tf.complex64), peaks


@pytest.mark.parametrize(
    ("lengths", "slab_count"), [((64,), 2), ((12, 11), 4), ((16, 5, 7), 16), ((15, 8), 1)], ids=str
)
def test_slab_fft_finds_same_peaks_as_numpy(lengths, slab_count, monkeypatch):
    monkeypatch.setattr(slab_fft, "MAX_SERIAL_FFT_ELEMENTS", 40)
    assert slab_fft.SlabFft(lengths).slab_count == slab_count
    store, queries, expected = fill_store(3, 2, lengths)
    actual = store.score_dense_rows(queries, tf.ones([3, 3], tf.bool))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_scan_matches_numpy_for_dense_and_sparse_masks(jit_compile, monkeypatch):
    """The 37 rows are not a multiple of the block size, so the last two blocks overlap."""
    monkeypatch.setattr(paired_store, "_compute_max_chunk_size", lambda *_: 2)
    store, queries, expected = fill_store(37, 3, (6, 5))
    score_rows = tf.function(store.score_dense_rows, autograph=False, jit_compile=jit_compile)
    for densities in [(1, 0.9, 1), (0.9, 0.2, 1), (0, 1, 0.3), (0.1, 0, 0.4)]:
        masks = np.random.default_rng(0).random((3, 37)) < np.array(densities)[:, None]
        actual = score_rows(queries, tf.constant(masks))
        np.testing.assert_allclose(actual, np.where(masks, expected, -np.inf), atol=1e-6)


def test_low_band_preserves_band_limited_correlation():
    frequencies = abs(np.fft.fftfreq(128, 1 / 128))
    spectra = make_spectra(4, 2, (128, 128))
    spectra *= (frequencies[:, None] < 16) & (frequencies[:65] < 16)
    band = LowBand((128, 128), (32, 32))
    cropped = band.crop_spectra(tf.constant(spectra, tf.complex64)).numpy()
    expected = correlate_first(spectra, (128, 128))[:, ::4, ::4]
    np.testing.assert_allclose(correlate_first(cropped, (32, 32)), expected, atol=1e-8)
    np.testing.assert_array_equal(band.is_excluded, spectra[0, 0].ravel() == 0)


@pytest.mark.parametrize(
    ("lengths", "grid_lengths"),
    [
        ((64,), (16,)),
        ((37,), (9,)),
        ((20, 18), (10, 9)),
        ((7, 33), (7, 8)),
        ((9, 8, 11), (5, 4, 6)),
    ],
)
def test_low_band_bound_holds_for_peaks_between_grid_points(lengths, grid_lengths):
    """A shifted copy of a few sinusoids is the worst case for interpolation."""
    rng, axes = np.random.default_rng(1), tuple(range(len(lengths)))
    band = LowBand(lengths, grid_lengths, max_error=0.8)
    half_shape = (*lengths[:-1], lengths[-1] // 2 + 1)
    error_bounds, grid_peaks = band.error_bounds.reshape(half_shape), []
    for _ in range(100):
        bins = rng.choice(np.flatnonzero(band.is_excluded == 0), 3)
        spectrum = np.isin(np.arange(error_bounds.size), bins).reshape(half_shape)
        signal = np.fft.irfftn(spectrum, lengths, axes)
        signal /= np.linalg.norm(signal)
        pair = np.stack(
            [np.fft.rfftn(x) for x in (np.roll(signal, rng.integers(lengths), axes), signal)]
        )
        cropped = band.crop_spectra(tf.constant(pair[:, None], tf.complex64)).numpy()
        grid_peaks.append(correlate_first(cropped, grid_lengths).max())
        error = np.fft.irfftn(error_bounds * abs(pair[0]) ** 2, lengths, axes).flat[0]
        assert grid_peaks[-1] + error >= 1 - 1e-6
    assert min(grid_peaks) < 0.95
