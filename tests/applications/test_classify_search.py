import json

import numpy as np
import pytest
from matplotlib.axes import Axes
from sklearn.neighbors import KNeighborsClassifier

import keras_wiener as kw
from keras_wiener.neighbors import classifier as classifier_module
from keras_wiener_applications.experiments.classify import figures
from keras_wiener_applications.experiments.classify.manhattan import ManhattanClassifier

REFERENCES, QUERIES = np.split(
    np.random.default_rng(0).integers(256, size=(150, 12, 12), dtype=np.uint8), [120]
)


@pytest.fixture
def run_classify(run_cli, tmp_path):
    """Classify noise, on which a shortlist misses neighbors; return the output and the result."""

    def run_command(*options):
        for name, images in (("references", REFERENCES), ("queries", QUERIES)):
            np.savez(tmp_path / name, x=images, y=np.arange(len(images)) % 3)
        sources = ["--data", tmp_path / "references.npz", "--test-data", tmp_path / "queries.npz"]
        output = run_cli(
            "classify", *sources, "--methods", "wiener", "--out", tmp_path / "run", *options
        )
        metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
        return output, metrics["results"]["wiener"]

    return run_command


def test_classify_defaults_to_exact_search(run_classify, tmp_path):
    output, result = run_classify()
    assert "recall" not in output and "recall" not in result
    assert kw.WienerNeighborsClassifier.load(tmp_path / "run" / "classifier.npz").search == "exact"


def test_shortlist_report_shows_measured_recall(run_classify, tmp_path, monkeypatch):
    monkeypatch.setattr(classifier_module, "_MIN_SHORTLIST_SIZE", 20)
    monkeypatch.setattr(classifier_module, "_SHORTLIST_SIZE_PER_NEIGHBOR", 1)
    output, result = run_classify("--search", "shortlist")

    classifier = kw.WienerNeighborsClassifier.load(tmp_path / "run" / "classifier.npz")
    assert classifier.search == "shortlist"
    actual = classifier.kneighbors(QUERIES)[1]
    exact = classifier.set_params(search="exact").kneighbors(QUERIES)[1]
    nearest = np.mean(actual[:, 0] == exact[:, 0])
    neighbors = np.mean([np.isin(*rows) for rows in zip(actual, exact, strict=True)])
    assert 0 < nearest < 1
    expected = {"nearest": nearest, "neighbors": neighbors, "queries": 30}
    assert result["recall"] == pytest.approx(expected)
    for text in (output, (tmp_path / "run" / "report.html").read_text()):
        assert f"{nearest:.1%} for the nearest reference" in text


def test_manhattan_vote_breaks_ties_like_scikit_learn():
    labels = np.arange(len(REFERENCES)) % 7
    rows, query_rows = REFERENCES.reshape(120, -1) / 255, QUERIES.reshape(30, -1) / 255
    baseline = KNeighborsClassifier(4, p=1).fit(rows, labels)
    actual = ManhattanClassifier().fit(rows, labels).vote(*baseline.kneighbors(query_rows))
    np.testing.assert_array_equal(actual, baseline.predict(query_rows))


def test_confusion_matrix_shows_most_confused_classes(monkeypatch):
    images, imshow = [], Axes.imshow
    monkeypatch.setattr(figures, "_MAX_CLASS_COUNT", 2)
    monkeypatch.setattr(Axes, "imshow", lambda *args: images.append(args[1]) or imshow(*args))
    figures.plot_confusion_matrix(np.array(list("abbbccd")), np.array(list("abccbad")))
    np.testing.assert_allclose(images[0] ** 2, [[1, 2], [1, 0]])
