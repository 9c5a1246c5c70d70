import functools
import hashlib
import http.server
import importlib.util
import os
import pickle
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg
from skimage import data

from keras_wiener_applications.errors import UserError
from keras_wiener_applications.evaluation import fid, inception, lpips, pretrained

REFERENCES = np.stack([data.astronaut()[64:160, 160:288], data.chelsea()[80:176, 120:248]])
REFERENCES = REFERENCES.astype(np.float32) / 255
CANDIDATES = 0.9 * np.roll(REFERENCES, 1, axis=2)
# torchvision's AlexNet: layer index, kernel shape, stride, padding, and whether pooling precedes.
ALEXNET_LAYERS = [
    (0, (64, 3, 11, 11), 4, 2, False),
    (3, (192, 64, 5, 5), 1, 2, True),
    (6, (384, 192, 3, 3), 1, 1, True),
    (8, (256, 384, 3, 3), 1, 1, False),
    (10, (256, 256, 3, 3), 1, 1, False),
]

requires_extra = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("huggingface_hub", "safetensors", "pooch"))),
    reason="needs the `perceptual` extra",
)
requires_heads = pytest.mark.skipif(
    not importlib.util.find_spec("lpips"), reason="needs `pip install --no-deps lpips`"
)


@pytest.fixture(scope="module")
def random_weights():
    rng, weights = np.random.default_rng(0), {}
    for block, (index, shape, *_) in enumerate(ALEXNET_LAYERS):
        weights[f"features.{index}.weight"] = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        weights[f"features.{index}.bias"] = rng.normal(0, 0.1, shape[0])
        weights[f"lin{block}.model.1.weight"] = rng.random((1, shape[0], 1, 1))
    return {name: value.astype(np.float32) for name, value in weights.items()}


@pytest.fixture(scope="module")
def weights_path(random_weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "random.safetensors"
    pytest.importorskip("safetensors.numpy").save_file(random_weights, path)
    return path


def compute_alexnet_lpips(weights, reference, candidate):
    """LPIPS of one pair in float64, with the input scaling of the authors' implementation."""
    x = 2 * np.array([reference, candidate], np.float64) - 1
    x, distance = (x - [-0.030, -0.088, -0.188]) / [0.458, 0.448, 0.450], 0.0
    for block, (index, shape, stride, padding, has_pooling) in enumerate(ALEXNET_LAYERS):
        if has_pooling:
            x = sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2].max((-2, -1))
        x = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        windows = sliding_window_view(x, shape[2:], (1, 2))[:, ::stride, ::stride]
        x = np.tensordot(windows, weights[f"features.{index}.weight"], ([3, 4, 5], [1, 2, 3]))
        x = np.maximum(x + weights[f"features.{index}.bias"], 0)
        first, second = x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-10)
        distance += np.mean((first - second) ** 2 @ weights[f"lin{block}.model.1.weight"].ravel())
    return distance


@requires_extra
@pytest.mark.parametrize("shape", [(31, 31, 3), (53, 70, 3), (64, 64, 1)])
def test_alexnet_lpips_matches_numpy(shape, random_weights, weights_path):
    images = [x[:, : shape[0], : shape[1], : shape[2]] for x in (REFERENCES, CANDIDATES)]
    network = lpips.LpipsNetwork("alex", weights_path, weights_path)
    expected = [compute_alexnet_lpips(random_weights, *pair) for pair in zip(*images, strict=True)]
    np.testing.assert_allclose(network(*images), expected, rtol=1e-4)
    assert "random.safetensors" in network.note


@requires_extra
@pytest.mark.parametrize(
    ("shape", "message"),
    [((32, 32, 2), "2 channels"), ((32, 32, 4), "4 channels"), ((30, 64, 3), "31 pixels")],
)
def test_lpips_rejects_unsupported_images(shape, message, weights_path):
    network = lpips.LpipsNetwork("alex", weights_path, weights_path)
    with pytest.raises(UserError, match=message):
        network(*np.zeros((2, 1, *shape)))


@requires_extra
def test_weights_of_other_backbone_are_rejected(weights_path):
    with pytest.raises(UserError, match=r"no tensor lin1\.model\.1\.weight of shape \(1, 128"):
        lpips.LpipsNetwork("vgg", weights_path, weights_path)


@requires_extra
def test_pickle_is_not_executed(weights_path, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    content = pickle.dumps(CreatesDirectory(), protocol=2)
    (tmp_path / "plain.pth").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "zip.pth", "w") as archive:
        archive.writestr("archive/data.pkl", content)
    for name in ("plain.pth", "zip.pth", "missing.pth"):
        with pytest.raises(UserError, match=name):
            lpips.LpipsNetwork("alex", tmp_path / name, weights_path)
    assert not (tmp_path / "executed").exists()


@requires_extra
@pytest.mark.parametrize("name", ["zip.pth", "legacy.pth"])
def test_torch_checkpoint_is_read(name, tmp_path):
    # Written by `torch.save` in each format. The last two tensors are views of the first.
    path, values = Path(__file__).with_name(name), np.arange(24).reshape(2, 3, 4)
    expected = {"bias": [0.5, -2], "base": values, "slice": values[1], "view": values[0].T}
    np.testing.assert_equal(pretrained.read_weights(path), expected)
    np.testing.assert_equal(pretrained.read_weights(path, ["slice"]), {"slice": values[1]})
    (tmp_path / name).write_bytes(path.read_bytes()[:-4])
    with pytest.raises(UserError, match="cannot read"):
        pretrained.read_weights(tmp_path / name)


@requires_extra
@requires_heads
@pytest.mark.parametrize(
    ("backbone", "byte_ranges"),
    [
        ("vgg", [(6001, 64), (5481, 128), (6265, 256), (3425, 512), (1369, 512)]),
        ("alex", [(4721, 64), (1369, 192), (2145, 384), (3689, 256), (4985, 256)]),
    ],
)
def test_published_heads_match_their_raw_bytes(backbone, byte_ranges):
    path = lpips._fetch_heads(backbone)
    heads = pretrained.read_weights(path)
    for index, (offset, count) in enumerate(byte_ranges):
        expected = np.fromfile(path, "<f4", count, offset=offset)
        np.testing.assert_array_equal(heads[f"lin{index}.model.1.weight"].ravel(), expected)


@requires_extra
def test_download_is_verified_and_cached(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    for name in ("a.pth", "b.pth"):
        (tmp_path / name).write_text(name)
    checksum = hashlib.sha256(b"a.pth").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        valid, corrupt = (
            pretrained.PublishedWeights(f"http://127.0.0.1:{server.server_port}/{name}", checksum)
            for name in ("a.pth", "b.pth")
        )
        try:
            path = valid.fetch_file()
            with pytest.raises(UserError, match=r"b\.pth.*SHA256"):
                corrupt.fetch_file()
        finally:
            server.shutdown()
    assert valid.fetch_file() == path
    assert path.read_text() == "a.pth"
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(UserError, match="SHA-256"):
        valid.verify_file(tmp_path / "b.pth")


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\[perceptual\]"):
        lpips.LpipsNetwork("vgg")


@pytest.mark.parametrize("row_count", [5, 200])
def test_frechet_distance_matches_formula(row_count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, row_count, 8)) @ rng.normal(size=(2, 8, 8))
    first, second = np.cov(a.T), np.cov(b.T)
    root_trace = np.sqrt(linalg.eigvals(first @ second).real.clip(0)).sum()
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second) - 2 * root_trace
    assert fid.compute_frechet_distance(a, b) == pytest.approx(expected, rel=1e-5)


def test_fid_interval_covers_true_distance():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(200):
        a, b = rng.normal(size=(2, 400, 2))
        error = abs(fid.compute_frechet_distance(a, b + 1) - 2)
        covered_count += error < fid.compute_margin(a, b + 1, np.arange(400))
    assert 180 <= covered_count <= 198


@pytest.mark.slow
@requires_extra
@requires_heads
def test_vgg_lpips_matches_lpips_package():
    # From lpips 0.1.4: LPIPS(net="vgg") with the same VGG weights, on these images.
    actual = lpips.LpipsNetwork("vgg")(REFERENCES, CANDIDATES)
    np.testing.assert_allclose(actual, [0.055755, 0.053922], atol=1e-5)


@pytest.mark.slow
@requires_extra
def test_inception_matches_timm():
    # From timm's inception_v3.tv_in1k with num_classes=0, after a bilinear resize to 299.
    features = inception.Inception()(REFERENCES)
    np.testing.assert_allclose(features[0, :4], [0.061564, 0.278985, 0.044180, 0.412119], atol=1e-4)
    np.testing.assert_allclose(features.sum(axis=1), [499.418, 537.410], rtol=1e-4)


@pytest.mark.slow
@requires_extra
def test_fid_reuses_references_between_methods(monkeypatch):
    monkeypatch.setattr(fid, "MIN_SAMPLES", 6)
    accumulator, distances = fid.Fid(2), []
    for candidates in (CANDIDATES, REFERENCES):
        accumulator.add_batch(REFERENCES, candidates)
        distances.append(accumulator.compute_scores()["fid"])
    assert distances[1] < 1e-3 < 1 < distances[0]
    assert "6 half-size patches of 2 images" in accumulator.get_note()
    with pytest.raises(UserError, match="7 channels"):
        accumulator.add_batch(*np.zeros((2, 1, 32, 32, 7)))
