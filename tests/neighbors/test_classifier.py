import copy
import enum
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from keras_wiener import WienerNeighborsClassifier

PATTERNS = np.random.default_rng(0).random((3, 10, 10))
Color = enum.Enum("Color", "RED GREEN BLUE")


def make_examples(count, seed, noise=0.1):
    """Return noisy, randomly shifted copies of three patterns, and their class codes."""
    rng, codes = np.random.default_rng(seed), np.arange(count) % 3
    shifted = [np.roll(PATTERNS[code], rng.integers(10, size=2), (0, 1)) for code in codes]
    return shifted + rng.normal(0, noise, (count, 10, 10)), codes


X, Y = make_examples(18, 1)
QUERIES, QUERY_LABELS = make_examples(6, 2)


@pytest.mark.parametrize(
    "names",
    [
        ["b", "a", "é"],
        [0.5, -1.25, 7.0],
        [b"x", b"y", b"z"],
        [1, "1", None],
        [(0, 1), (1, "a"), (0, (2, 3))],
        np.array(["2020-01-01", "2021-01-01", "1999-12-31"], "datetime64[D]"),
    ],
)
def test_labels_of_any_type_survive_predict_and_save(names, tmp_path):
    classifier = WienerNeighborsClassifier().fit(X, [names[code] for code in Y])
    classifier.save(tmp_path / "saved")
    expected = [names[code] for code in QUERY_LABELS]
    for fitted in (classifier, WienerNeighborsClassifier.load(tmp_path / "saved")):
        assert list(fitted.predict(QUERIES)) == expected
        assert list(fitted.classes_[fitted.predict_proba(QUERIES).argmax(1)]) == expected
        assert fitted.score(QUERIES, expected) == 1


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_match_scikit_learn(weights):
    (references, labels), (queries, _) = make_examples(18, 3, 1.5), make_examples(20, 4, 1.5)
    classifier = WienerNeighborsClassifier(7, weights=weights).fit(references, labels)
    distances, indices = classifier.kneighbors(queries, 18)
    baseline = KNeighborsClassifier(7, weights=weights, metric="precomputed").fit(
        np.eye(18), labels
    )
    expected = baseline.predict_proba(np.take_along_axis(distances, indices.argsort(), 1))
    np.testing.assert_allclose(classifier.predict_proba(queries), expected, atol=1e-6)
    predicted_probabilities = expected[np.arange(20), classifier.predict(queries)]
    np.testing.assert_allclose(predicted_probabilities, expected.max(axis=1))


def test_tied_vote_goes_to_nearer_neighbor():
    classifier = WienerNeighborsClassifier(3, weights="uniform").fit(PATTERNS, [0, 1, 2])
    np.testing.assert_array_equal(classifier.predict(QUERIES), QUERY_LABELS)


def test_score_applies_sample_weights():
    labels = np.where(np.arange(6) == 0, 9, QUERY_LABELS)
    score = WienerNeighborsClassifier().fit(X, Y).score(QUERIES, labels, [5, 1, 1, 1, 1, 1])
    assert score == 0.5


@pytest.mark.slow
def test_grid_search_clone_and_copy():
    grid = {"n_neighbors": [9, 1], "weights": ["uniform"]}
    search = GridSearchCV(WienerNeighborsClassifier(), grid, cv=2, error_score="raise")
    search.fit(X, np.minimum(Y, 1))
    assert (search.best_params_["n_neighbors"], search.best_score_) == (1, 1)
    best = search.best_estimator_
    np.testing.assert_array_equal(copy.deepcopy(best).predict(QUERIES), np.minimum(QUERY_LABELS, 1))
    with pytest.raises(NotFittedError):
        clone(best).predict(QUERIES)


@pytest.mark.slow
def test_estimator_passes_scikit_learn_checks():
    inapplicable = {
        "check_classifiers_regression_target": "Labels may be any hashable value, floats included."
    }
    results = check_estimator(
        WienerNeighborsClassifier(), expected_failed_checks=inapplicable, on_skip=None
    )
    assert {row["check_name"] for row in results if row["status"] == "xfail"} == set(inapplicable)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "exact"),
        ({"shortlist_size": 8}, "shortlist"),
        ({"search": "shortlist"}, "shortlist"),
        ({"search": "exact", "shortlist_size": 8}, "exact"),
    ],
)
def test_file_records_resolved_search(options, expected, tmp_path):
    WienerNeighborsClassifier(**options).fit(X, Y).save(tmp_path / "a.npz")
    assert WienerNeighborsClassifier.load(tmp_path / "a.npz").search == expected


def test_set_params_after_fit_takes_effect():
    changed = WienerNeighborsClassifier().fit(X, Y).set_params(relative_prewhitening=0.1)
    fresh = WienerNeighborsClassifier(relative_prewhitening=0.1).fit(X, Y)
    np.testing.assert_array_equal(changed.kneighbors(QUERIES), fresh.kneighbors(QUERIES))


def test_kneighbors_without_queries_excludes_self():
    doubled = np.concatenate([X[:4]] * 2)
    indices = WienerNeighborsClassifier(1).fit(doubled, range(8)).kneighbors(return_distance=False)
    np.testing.assert_array_equal(indices[:, 0], (np.arange(8) + 4) % 8)


def test_data_formats_and_dtypes_agree():
    color = np.random.default_rng(5).integers(256, size=(9, 8, 10, 3), dtype=np.uint8)
    last = WienerNeighborsClassifier().fit(color[:6], range(6)).kneighbors(color[6:])
    transposed = np.moveaxis(color, -1, 1).astype(np.float16)
    first = WienerNeighborsClassifier(data_format="channels_first").fit(transposed[:6], range(6))
    np.testing.assert_allclose(first.kneighbors(transposed[6:]), last, atol=1e-6)
    gray = WienerNeighborsClassifier().fit(X, Y)
    np.testing.assert_array_equal(gray.predict(QUERIES[..., None]), QUERY_LABELS)
    assert gray.predict(QUERIES[:0]).shape == (0,)
    assert gray.predict_proba(QUERIES[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"rotations": range(-10, 11, 10), "scales": np.array([1, 1.1])},
        {"relative_prewhitening": math.inf, "n_neighbors": np.int64(2)},
        {"prewhitening": 0.1, "circular": False},
    ],
)
def test_loaded_classifier_finds_same_neighbors(options, tmp_path):
    references = X.copy()
    classifier = WienerNeighborsClassifier(**options).fit(references, Y)
    references[:] = 0
    classifier.save(tmp_path / "a.npz")
    loaded = WienerNeighborsClassifier.load(tmp_path / "a.npz")
    np.testing.assert_array_equal(loaded.kneighbors(QUERIES), classifier.kneighbors(QUERIES))


def test_version_1_file_loads_and_invalid_files_raise(tmp_path):
    options = {
        **{"n_neighbors": 3, "weights": "distance", "search": "shortlist", "shortlist_size": None},
        **{"rotations": [0, 10], "scales": None, "circular": True, "rank": None},
        **{"relative_prewhitening": 30.0, "prewhitening": None, "data_format": "channels_last"},
    }
    header = {"format": "keras_wiener.WienerNeighborsClassifier", "version": 1, "options": options}
    np.savez(tmp_path / "a.npz", header=json.dumps(header), references=X, labels=Y)
    loaded = WienerNeighborsClassifier.load(tmp_path / "a.npz")
    assert loaded.get_params() == options
    np.testing.assert_array_equal(loaded.predict(QUERIES), QUERY_LABELS)

    np.savez(tmp_path / "b.npz", header=json.dumps(header), references=X, labels=Y.astype(object))
    np.savez(tmp_path / "c.npz", header=json.dumps(header | {"version": 2}), references=X, labels=Y)
    (tmp_path / "d.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:500])
    for name, cause in (("b", "allow_pickle"), ("c", "version 2"), ("d", "not a zip")):
        with pytest.raises(ValueError, match=f"{name}.npz is not .*{cause}"):
            WienerNeighborsClassifier.load(tmp_path / f"{name}.npz")


def test_failed_save_keeps_previous_file(tmp_path):
    WienerNeighborsClassifier().fit(X, Y).save(tmp_path / "a.npz")
    classifier = WienerNeighborsClassifier().fit(X, [Color(code + 1) for code in Y])
    assert classifier.predict(QUERIES[:1])[0] is Color.RED
    with pytest.raises(ValueError, match="without pickle"):
        classifier.save(tmp_path / "a.npz")
    assert WienerNeighborsClassifier.load(tmp_path / "a.npz").score(QUERIES, QUERY_LABELS) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize(
    ("options", "references", "labels", "message"),
    [
        ({}, np.where(np.arange(18)[:, None, None] == 4, np.nan, X), Y, "NaN .* signal 4"),
        ({}, X[:0], Y[:0], "at least one signal"),
        ({}, [X[0], X[1][:5]], [0, 1], "several sizes"),
        ({}, X * 1j, Y, "Complex data"),
        ({}, X[0, 0], range(10), "got 1D array"),
        ({}, np.ones((18, 3, 8, 8)), Y, "channels_first"),
        ({"rank": 2}, np.ones((18, 3, 8, 8, 1)), Y, "`rank`"),
        ({}, X, Y[:5], "each of 18"),
        ({}, X, np.eye(3)[Y], "one-hot"),
        ({}, X, None, "each of 18"),
        ({}, X, np.where(Y, Y, np.nan), "NaN"),
        ({"prewhitening": 0.1}, X * 1e25, Y, "rescale"),
        ({"n_neighbors": 0}, X, Y, "`n_neighbors`"),
        ({"search": "fast"}, X, Y, "`search`"),
        ({"weights": None}, X, Y, "`weights`"),
        ({"circular": "no"}, X, Y, "`circular`"),
        ({"shortlist_size": 0.01}, X, Y, "`shortlist_size`"),
        ({"rotations": 15}, X, Y, "list of finite"),
        ({"rotations": [15]}, X[:, 0], Y, "images"),
        ({"scales": [0]}, X, Y, "above 0"),
        ({"rotations": range(360), "scales": [1, 2, 3]}, X, Y, "at most 1024"),
        ({"prewhitening": 1, "relative_prewhitening": math.inf}, X, Y, "not both"),
    ],
)
def test_fit_rejects_invalid_input(options, references, labels, message):
    with pytest.raises(ValueError, match=message):
        WienerNeighborsClassifier(**options).fit(references, labels)


@pytest.mark.parametrize(
    ("options", "queries", "message"),
    [
        ({"n_neighbors": 19}, QUERIES, "at most the 18 references"),
        ({}, QUERIES[:, :9], r"\(10, 10\).*\(6, 9, 10\)"),
        ({}, QUERIES[0], "a batch of signals"),
        ({}, QUERIES * np.inf, "infinity"),
        ({}, None, "real numbers"),
        ({"prewhitening": 0.1}, QUERIES * 1e38, "rescale"),
        ({"prewhitening": 0.1}, QUERIES * 1e25, "rescale"),
    ],
)
def test_predict_rejects_invalid_input(options, queries, message):
    with pytest.raises(ValueError, match=message):
        WienerNeighborsClassifier(**options).fit(X, Y).predict(queries)


@pytest.mark.slow
def test_import_does_not_load_neighbors_package():
    check = "import sys, keras_wiener; assert 'keras_wiener.neighbors' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)
