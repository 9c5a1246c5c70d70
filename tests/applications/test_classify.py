import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy import io
from sklearn.neighbors import KNeighborsClassifier

from keras_wiener_applications.data.datasets import affnist
from keras_wiener_applications.experiments.classify.manhattan import ManhattanClassifier

LABELS = ["$x^$", "<b>é", "plain"]
PATTERNS = np.random.default_rng(0).integers(64, 256, (3, 9, 7), np.uint8)


def draw_pattern(code, side, top, left):
    image = np.zeros((side, side), np.uint8)
    image[top : top + 9, left : left + 7] = PATTERNS[code]
    return image


def write_classes(root, count, seed):
    rng = np.random.default_rng(seed)
    for index in range(count):
        (root / LABELS[index % 3]).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(draw_pattern(index % 3, 24, *rng.integers(15, size=2)))
        image.save(root / LABELS[index % 3] / f"{index}.png")
    return root


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_the_built_in_data_compares_every_method(run_cli, tmp_path):
    output = run_cli("classify", "--out", tmp_path, "--references", 400, "--queries", 60)
    metrics = read_metrics(tmp_path)
    accuracy = {name: result["scores"]["accuracy"] for name, result in metrics["results"].items()}
    assert accuracy["manhattan"] < 0.4 < 0.7 < accuracy["wiener"] < accuracy["wiener_poses"]
    for name, result in metrics["results"].items():
        assert accuracy[name] == np.mean(np.equal(result["predictions"], metrics["truth"]))
        assert result["title"] in output
    assert metrics["data"]["shape"] == [40, 40, 1]
    assert "not the published affNIST" in (tmp_path / "report.html").read_text()
    assert metrics["files"] == ["classifier.npz", "figure.png", "report.html"]


def test_labeled_directories_and_then_new_files(run_cli, tmp_path):
    references, queries = write_classes(tmp_path / "a", 18, 1), write_classes(tmp_path / "b", 6, 2)
    run = tmp_path / "run"
    run_cli(
        "classify",
        "--data",
        references,
        "--test-data",
        queries,
        "--methods",
        "wiener",
        "--out",
        run,
    )
    metrics = read_metrics(run)
    assert (metrics["data"]["references"], metrics["data"]["queries"]) == (18, 6)
    assert metrics["results"]["wiener"]["scores"]["accuracy"] == 1

    Image.fromarray(draw_pattern(1, 24, 2, 3)[:16]).convert("RGB").save(queries / "wide.png")
    assert "7 predictions" in run_cli("apply", run, queries, "--out", tmp_path / "new")
    rows = json.loads((tmp_path / "new" / "predictions.json").read_text())
    assert [row["label"] for row in rows] == [*np.repeat(LABELS, 2), LABELS[1]]


def test_affnist_files_are_read_upright(run_cli, tmp_path):
    codes = np.arange(12) % 3
    np.savez(
        tmp_path / "digits.npz",
        x=[draw_pattern(code, 28, i, 10) for i, code in enumerate(codes)],
        y=codes,
    )
    shifted = np.array([draw_pattern(code, 40, 2 * i, 30 - i) for i, code in enumerate(codes)])
    content = {"image": shifted.reshape(12, 1600).T, "label_int": codes.astype(np.uint8)[None]}
    io.savemat(tmp_path / "1.mat", {"affNISTdata": content})
    with zipfile.ZipFile(tmp_path / "batches.zip", "w") as archive:
        for name in ("test_batches/1.mat", "test_batches/2.MAT", "__MACOSX/._1.mat"):
            archive.write(tmp_path / "1.mat", name)
    first = next(affnist.read_affnist(tmp_path / "1.mat"))
    np.testing.assert_allclose(first.pixels[..., 0], shifted[0], atol=1e-7)

    sources = ["--data", tmp_path / "digits.npz", "--affnist", tmp_path / "batches.zip"]
    run_cli("classify", *sources, "--methods", "wiener", "--out", tmp_path / "run")
    metrics = read_metrics(tmp_path / "run")
    assert (metrics["data"]["references"], metrics["data"]["queries"]) == (12, 24)
    assert metrics["results"]["wiener"]["scores"]["accuracy"] == 1
    assert "generated" not in metrics["data"]["origin"]


def test_bad_sources_are_named(get_cli_error, tmp_path):
    valid = write_classes(tmp_path / "splits" / "train", 6, 1)
    other = write_classes(tmp_path / "splits" / "test", 3, 2)
    (other / "plain").rename(other / "new")
    io.savemat(tmp_path / "other.mat", {"x": 1})
    (tmp_path / "broken.mat").write_bytes(b"not MATLAB")
    for options, message in (
        (["--data", valid / "plain"], "2.png has no label"),
        (["--data", tmp_path / "splits"], "'new' does not occur"),
        (["--data", valid, "--test-data", other], "'new' does not occur"),
        (["--data", valid, "--neighbors", 9], "too few"),
        (["--data", valid, "--score-on", "validation"], "--validation fraction"),
        (["--data", valid, "--affnist", tmp_path / "other.mat"], "other.mat is not an affNIST"),
        (["--data", valid, "--affnist", tmp_path / "broken.mat"], "cannot read broken.mat"),
        (["--data", valid, "--affnist", valid], "no .mat files"),
        (["--affnist", valid, "--distort"], "distorted already"),
    ):
        assert message in get_cli_error("classify", *options, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_distortions_span_their_ranges_and_keep_the_foreground_in_frame():
    # One dot per channel, whose three positions give the whole affine map.
    dots = np.zeros((400, 40, 40, 3), np.float32)
    dots[:, 10:13, 10:13, 0] = dots[:, 26:29, 10:13, 1] = dots[:, 10:13, 26:29, 2] = 1
    distorted = affnist.distort_images(dots, seed=3)
    np.testing.assert_array_equal(distorted[:5], affnist.distort_images(dots[:5], seed=3))
    masses = distorted.sum(axis=(1, 2))
    centers = np.einsum("nhwc,ahw->nac", distorted, np.indices((40, 40))) / masses[:, None]
    linear = (centers[..., 1:] - centers[..., :1]) / 16
    np.testing.assert_allclose(masses / 9, np.tile(np.linalg.det(linear), (3, 1)).T, rtol=0.1)
    degrees = np.degrees(np.arctan2(-linear[:, 0, 1], linear[:, 0, 0]))
    np.testing.assert_allclose([degrees.min(), degrees.max()], [-20, 20], atol=1)
    stretch = np.linalg.norm(linear[:, 0], axis=1)
    np.testing.assert_allclose([stretch.min(), stretch.max()], [0.8, 1.2], atol=0.02)
    assert centers.min() < 2 and centers.max() > 37


@pytest.mark.parametrize(("noise", "many_votes"), [(0.0, False), (0.3, True)])
def test_the_manhattan_baseline_picks_k_and_equals_scikit_learn(noise, many_votes):
    rng = np.random.default_rng(4)
    references, queries = rng.random((300, 1, 2, 1)), rng.random((40, 3, 3, 1))
    true_labels = np.sin((3 if noise else 25) * references[:, 0, 0, 0] - 1.5) > 0
    labels = true_labels ^ (rng.random(300) < noise)
    references = np.pad(references, [(0, 0), (1, 1), (0, 1), (0, 0)])
    classifier = ManhattanClassifier().fit(references, labels)
    assert (classifier.n_neighbors > 3) == many_votes
    peer = KNeighborsClassifier(classifier.n_neighbors, p=1).fit(
        references.reshape(300, -1), labels
    )
    expected = peer.predict(queries.reshape(40, -1))
    np.testing.assert_array_equal(classifier.vote(*classifier.kneighbors(queries)), expected)


def test_split_directories_are_honored(run_cli, tmp_path):
    for split, count, seed in (("train", 18, 1), ("val", 3, 3), ("test", 6, 2)):
        write_classes(tmp_path / "data" / split, count, seed)
    run_cli(
        "classify", "--data", tmp_path / "data", "--methods", "wiener", "--out", tmp_path / "run"
    )
    metrics = read_metrics(tmp_path / "run")
    assert (metrics["data"]["references"], metrics["data"]["queries"]) == (18, 6)


@pytest.mark.parametrize("has_test_source", [False, True])
def test_copies_of_noise_are_not_recognized(has_test_source, run_cli, tmp_path):
    images, labels = np.random.default_rng(0).random((100, 12, 12)), np.arange(100) % 2
    np.savez(tmp_path / "all.npz", x=np.tile(images, (2, 1, 1)), y=np.tile(labels, 2))
    np.savez(tmp_path / "test.npz", x=images[:40], y=labels[:40])
    options = ("--test-data", tmp_path / "test.npz") * has_test_source
    options += ("--data", tmp_path / "all.npz", "--methods", "wiener")
    run_cli("classify", *options, "--out", tmp_path / "run")
    metrics = read_metrics(tmp_path / "run")
    assert metrics["results"]["wiener"]["scores"]["accuracy"] < 0.75
    assert any("duplicate images" in note for note in metrics["notes"])
