"""Classifies the same queries with each distance, and writes the report."""

import dataclasses
import functools
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from tqdm import tqdm

import keras_wiener as kw
from keras_wiener.batching import split_batches
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.classify import figures
from keras_wiener_applications.experiments.classify.dataset import ClassificationData
from keras_wiener_applications.experiments.classify.manhattan import ManhattanClassifier
from keras_wiener_applications.experiments.classify.settings import METHODS, ClassifySettings
from keras_wiener_applications.runs import directory
from keras_wiener_applications.runs.publishing import publish_run

_TITLES = {
    "manhattan": "Manhattan",
    "equation11": "Equation 11",
    "correlation": "Cross-correlation",
    "correlation_poses": "Cross-correlation, rotated and scaled",
    "wiener": "Wiener",
    "wiener_poses": "Wiener, rotated and scaled",
}
_PAPER_NEIGHBOR_COUNT, _PAPER_PREWHITENING = 10, 0.1
_QUERIES_PER_PROGRESS_UPDATE, _PLOTTED_QUERY_COUNT = 250, 8
_MAX_RECALL_QUERIES, _DISTANCE_TOLERANCE = 200, 1e-5


def compare_classifiers(
    data: ClassificationData, settings: ClassifySettings, output_directory: Path, overwrite: bool
) -> None:
    """Run or resume the comparison, and write its results to `output_directory`."""
    if len(data.references) < max(settings.neighbors, 2):
        raise UserError(
            f"{len(data.references)} references are too few for --neighbors {settings.neighbors}"
        )
    methods = [name for name in METHODS if name in settings.methods]
    plan = {"experiment": "classify", **dataclasses.asdict(settings), "data": data.fingerprint}
    with directory.open_run(output_directory, plan, overwrite, [directory.CLASSIFIER]) as run:
        results = {}
        for name in methods:
            save_path = run.results / directory.CLASSIFIER if name == methods[-1] else None
            evaluate = functools.partial(_evaluate_method, name, data, settings, save_path)
            results[name] = run.load_or_compute(name, evaluate)
        nearest = {name: result.pop("nearest") for name, result in results.items()}
        last_result = results[methods[-1]]
        metrics = {
            "settings": dataclasses.asdict(settings),
            "data": {
                "shape": data.references.shape[1:],
                "size": data.image_size,
                "references": len(data.references),
                "queries": len(data.queries),
                "origin": data.origin,
            },
            "intensity": data.intensity,
            "notes": [
                data.split_description,
                "± is the larger side of a 95% Wilson interval over the queries.",
                *(_describe_recall(result) for result in results.values() if "recall" in result),
            ],
            "truth": data.query_labels.tolist(),
            "results": results,
        }
        plotted = {_TITLES[name]: np.array(nearest[name]) for name in (methods[0], methods[-1])}
        images = {
            "Queries and their nearest references": figures.plot_neighbors(
                data.queries, data.query_labels, data.references, data.reference_labels, plotted
            ),
            f"Confusion matrix: {last_result['title']}": figures.plot_confusion_matrix(
                data.query_labels, np.array(last_result["predictions"])
            ),
        }
        summary = (
            f"Scored on {len(data.queries)} {data.origin}, "
            f"against {len(data.references)} references."
        )
        publish_run(run, "classify", "Nearest-neighbor classification", summary, metrics, images)


def _build_classifier(method: str, settings: ClassifySettings, reference_count: int) -> Any:
    if method == "manhattan":
        return ManhattanClassifier()
    if method == "equation11":
        return kw.WienerNeighborsClassifier(
            min(_PAPER_NEIGHBOR_COUNT, reference_count),
            weights="uniform",
            prewhitening=_PAPER_PREWHITENING,
            rank=2,
        )
    uses_poses = method.endswith("_poses")
    return kw.WienerNeighborsClassifier(
        settings.neighbors,
        search=settings.search,
        relative_prewhitening=math.inf if method.startswith("correlation") else None,
        rotations=settings.rotations if uses_poses else None,
        scales=settings.scales if uses_poses else None,
        rank=2,
    )


def _evaluate_method(
    method: str, data: ClassificationData, settings: ClassifySettings, save_path: Path | None
) -> dict[str, Any]:
    classifier = _build_classifier(method, settings, len(data.references))
    title, batch_results = _TITLES[method], []
    with tqdm(desc=title, total=len(data.queries), unit=" queries", disable=None) as progress:
        try:
            classifier.fit(data.references, data.reference_labels)
        except ValueError as error:
            raise UserError(str(error)) from error
        classifier.kneighbors(data.queries[:1])  # Excludes tracing from the measured time.
        start = time.perf_counter()
        for batch in split_batches(data.queries, _QUERIES_PER_PROGRESS_UPDATE):
            batch_results.append(classifier.kneighbors(batch))
            progress.update(len(batch))
        seconds = time.perf_counter() - start
    distances, indices = map(np.concatenate, zip(*batch_results, strict=True))
    predictions = classifier.vote(distances, indices)
    if save_path and method != "manhattan":
        classifier.save(save_path)
    accuracy = stats.binomtest(int(np.sum(predictions == data.query_labels)), len(predictions))
    low, high = accuracy.proportion_ci(method="wilson")
    result = {
        "title": f"{title} (k = {classifier.n_neighbors})",
        "scores": {
            "accuracy": accuracy.statistic,
            "accuracy_margin": max(high - accuracy.statistic, accuracy.statistic - low),
            "query_ms": 1e3 * seconds / len(predictions),
        },
        "predictions": predictions.tolist(),
        "nearest": indices[:_PLOTTED_QUERY_COUNT].tolist(),
    }
    if method != "manhattan" and classifier.search == "shortlist":
        result["recall"] = _measure_recall(classifier, data.queries, distances)
    return result


def _measure_recall(
    classifier: Any, queries: np.ndarray, distances: np.ndarray
) -> dict[str, float]:
    """Switch `classifier` to the exact search, and compare `distances` with it on a sample."""
    sample = np.random.default_rng(0).permutation(len(queries))[:_MAX_RECALL_QUERIES]
    exact_distances = classifier.set_params(search="exact").kneighbors(queries[sample])[0]
    # Comparing distances instead of indices counts a tied reference as correct.
    limits = exact_distances + _DISTANCE_TOLERANCE
    return {
        "nearest": float(np.mean(distances[sample, 0] <= limits[:, 0])),
        "neighbors": float(np.mean(distances[sample] <= limits[:, -1:])),
        "queries": len(sample),
    }


def _describe_recall(result: dict[str, Any]) -> str:
    recall = result["recall"]
    return (
        f"Shortlist recall of {result['title']}: {recall['nearest']:.1%} for the nearest reference "
        f"and {recall['neighbors']:.1%} for all k, against the exact search on "
        f"{recall['queries']} queries."
    )
