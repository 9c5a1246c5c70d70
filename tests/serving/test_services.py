"""The comparison, classifier, sampler and solver services, run through TensorFlow's C++ loader."""

import collections

import imagecodecs
import keras
import numpy as np
import pytest
from skimage import data, metrics
from tensorflow.core.protobuf import saved_model_pb2

import keras_wiener as kw
import served
from keras_wiener import backend, inverse, serving

ROW_COUNTS = (1, 5)


def make_random_array(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def encode_png(image):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(image)))


@pytest.fixture(scope="module")
def comparison_client(tmp_path_factory):
    if not served.LIBRARY.exists():
        pytest.skip("needs TensorFlow for Linux")
    version = kw.export(serving.comparison_service(), tmp_path_factory.mktemp("models") / "compare")
    with served.load_client(version) as client:
        yield client


@pytest.mark.parametrize("shape", [(1, 40, 50, 3), (5, 12, 13, 1)])
def test_comparison_accepts_any_size(comparison_client, shape):
    a = make_random_array(*shape)
    b = np.roll(a, (2, -1), (1, 2))
    actual = comparison_client("compare", reference=a, candidate=b)
    assert_close(actual["wiener"], kw.wiener_loss(a, b))
    assert_close(actual["shift"], kw.estimate_shift(a, b))
    assert_close(actual["psnr"][0], metrics.peak_signal_noise_ratio(a[0], b[0], data_range=1))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected_ssim = metrics.structural_similarity(a[0], b[0], channel_axis=-1, **options)
    assert_close(actual["ssim"][0], expected_ssim)
    assert_close(actual["filter"][:, 11:22, 11:22], np.mean(kw.wiener_filter(a, b, max_lag=5), -1))
    with pytest.raises(served.RequestError, match="same shape"):
        comparison_client("compare", reference=a, candidate=b[:, :1])


def test_comparison_infers_or_takes_the_data_range(comparison_client):
    image = make_random_array(16, 16, 1)
    rows = [0.3 * image, 1.1 * image, np.round(200 * image), np.round(3000 * image), 9 * image - 4]
    references = np.stack(rows)
    ranges = np.array([1, 1, 255, 4095, np.ptp(rows[-1])])
    pair = {"reference": references, "candidate": references + ranges[:, None, None, None] / 10}
    actual = comparison_client("compare", **pair)
    assert_close(actual["data_range"], ranges)
    assert_close(actual["psnr"], 20)
    assert_close(
        comparison_client("compare_with_range", **pair, data_range=10 * ranges)["psnr"], 40
    )
    with pytest.raises(served.RequestError, match="data_range"):
        comparison_client("compare_with_range", **pair, data_range=0 * ranges)


def test_comparison_scales_files_by_the_reference(comparison_client):
    first, second = (data.camera()[100:140, 200 + offset : 250 + offset] for offset in (0, 3))
    twelve_bit = np.uint16(4000 * make_random_array(20, 20, 3))
    pairs = [
        (first, second),
        (twelve_bit, twelve_bit + 400),
        (255 - first[:20], np.uint16(257) * (255 - first[:20])),
        (np.uint16(257) * first, first),
    ]
    references, candidates = ([encode_png(x) for x in side] for side in zip(*pairs, strict=True))
    actual = comparison_client(
        "compare_bytes", reference_bytes=references, candidate_bytes=candidates
    )
    expected_shift = kw.estimate_shift(*(x[None, ..., None] / 255 for x in (first, second)))[0]
    assert_close(actual["shift"][0], expected_shift)
    assert_close(actual["data_range"], [255, 4095, 255, 65535])
    assert_close(actual["psnr"][1:], [20 * np.log10(4095 / 400), 100, 100])


@pytest.mark.parametrize(
    "labels",
    [pytest.param(np.arange(30) % 3 * 10, marks=pytest.mark.slow), np.array(["a", "é", "c"] * 10)],
)
def test_classifier_matches_the_library(serve_model, labels):
    classifier = kw.WienerNeighborsClassifier(4, shortlist_size=12, rotations=(0, 20))
    classifier.fit(make_random_array(30, 10, 12), labels)
    with serve_model(classifier) as client:
        with pytest.raises(served.RequestError, match="NaN"):
            client("classify", signals=np.full((1, 10, 12), np.nan))
        for row_count in ROW_COUNTS:
            x = make_random_array(row_count, 10, 12)
            x = np.roll(x, 3, 1) + x[..., ::-1]
            actual = client("classify", signals=x)
            names = [
                name.decode() if isinstance(name, bytes) else name for name in actual["labels"]
            ]
            assert names == classifier.predict(x).tolist()
            assert_close(actual["probabilities"], classifier.predict_proba(x))
            expected = classifier.kneighbors(x, return_shift=True)
            for key, value in zip(("distances", "indices", "shifts"), expected, strict=True):
                assert_close(actual[key], value)


@pytest.mark.slow
def test_classifier_finds_shifted_large_images(serve_model):
    references = make_random_array(200, 96, 96)
    classifier = kw.WienerNeighborsClassifier().fit(references, np.arange(200))
    queries = np.roll(references[[7, 199]], (5, -40), (1, 2))
    with serve_model(classifier) as client:
        actual = client("classify", signals=queries)
    assert actual["labels"].tolist() == [7, 199]
    assert actual["shifts"][:, 0].tolist() == [[5, -40]] * 2
    assert_close(actual["distances"], classifier.kneighbors(queries)[0])


def test_sampler_takes_one_seed_per_row(serve_model):
    diffusion = kw.WienerDiffusion(make_random_array(60, 9))
    decoder = keras.Sequential([keras.Input((9,)), keras.layers.Dense(4)])
    with serve_model(diffusion, decoder=decoder, steps=10) as client:
        for seeds in ([7], [0, 7, 2**40, 3, 7]):
            codes = np.concatenate([diffusion.sample(1, seed, steps=10) for seed in seeds])
            actual = client("sample", seeds=seeds)
            assert_close(actual["codes"], codes)
            assert_close(actual["samples"], decoder(codes))


def train_critic():
    critic = inverse.AdversarialRegularizer()
    critic.compile("adam")
    images = make_random_array(8, 12, 12, 1)
    critic.fit(images, images / 4, verbose=0)
    return critic


@pytest.mark.parametrize(
    ("operator", "make_regularizer"),
    [
        (inverse.Radon((12, 12), 5), inverse.TV),
        *[
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (inverse.SubsampledFourier(inverse.line_mask((12, 12), 0.5)), inverse.TGV),
                (inverse.Identity(), inverse.SecondOrderTV),
                (inverse.Radon((12, 12), 5), train_critic),
            ]
        ],
    ],
)
def test_reconstruction_matches_the_library(serve_model, operator, make_regularizer):
    regularizer = make_regularizer()
    to_real = inverse.to_channels if operator.is_complex else np.asarray
    with serve_model(operator, regularizer=regularizer) as client:
        for row_count in ROW_COUNTS:
            y = operator(make_random_array(row_count, 12, 12, 1))
            levels = np.linspace(0.05, 0.2, row_count)
            with pytest.raises(served.RequestError, match="NaN"):
                client("reconstruct", measurements=to_real(y) * np.nan, noise_level=levels)
            actual = client("reconstruct", measurements=to_real(y), noise_level=levels)["images"]
            expected = inverse.reconstruct(operator, y, regularizer, noise_level=levels)
            assert_close(actual, to_real(expected))
            actual = client("pseudo_inverse", measurements=to_real(y))["images"]
            assert_close(actual, to_real(operator.pseudo_inverse(y)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_model",
    [
        serving.comparison_service,
        lambda: kw.WienerNeighborsClassifier().fit(make_random_array(30, 10, 12), np.arange(30)),
        lambda: kw.WienerDiffusion(make_random_array(60, 9)),
        lambda: inverse.Radon((12, 12), 5),
    ],
    ids=["comparison", "classifier", "sampler", "operator"],
)
def test_graph_is_the_same_with_and_without_a_gpu(make_model, tmp_path, monkeypatch):
    def count_operations():
        file = kw.export(make_model(), tmp_path / "model") / "saved_model.pb"
        graph = saved_model_pb2.SavedModel.FromString(file.read_bytes()).meta_graphs[0].graph_def
        return collections.Counter(node.op for f in graph.library.function for node in f.node_def)

    expected = count_operations()
    monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda: True)
    assert count_operations() == expected
