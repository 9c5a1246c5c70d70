"""Scores of generated samples: quality, class balance, novelty and variety."""

import dataclasses

import numpy as np
from scipy import special
from sklearn.neighbors import NearestNeighbors

from keras_wiener_applications.data.pipeline import BatchFunction
from keras_wiener_applications.evaluation.fid import compute_frechet_distance


def _flatten_signals(signals: np.ndarray) -> np.ndarray:
    return signals.reshape(len(signals), -1)


class Novelty:
    """The median distance to the nearest reference, relative to that of real held-out signals."""

    def __init__(self, references: np.ndarray, real: np.ndarray) -> None:
        self._search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(
            _flatten_signals(references)
        )
        self._real_distance = self._compute_median_distance(real) or 1.0

    def __call__(self, signals: np.ndarray) -> float:
        return self._compute_median_distance(signals) / self._real_distance

    def find_nearest(self, signals: np.ndarray) -> np.ndarray:
        """Return the index of each signal's nearest reference."""
        return np.asarray(
            self._search.kneighbors(_flatten_signals(signals), return_distance=False)[:, 0]
        )

    def _compute_median_distance(self, signals: np.ndarray) -> float:
        return float(np.median(self._search.kneighbors(_flatten_signals(signals))[0]))


def _compute_spacing(signals: np.ndarray) -> float:
    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(_flatten_signals(signals))
    return float(np.median(search.kneighbors()[0]))


@dataclasses.dataclass(frozen=True)
class Judge:
    """A classifier's logits and features, and the features of real images to compare with."""

    compute_logits: BatchFunction
    compute_features: BatchFunction
    real_features: np.ndarray

    def predict_classes(self, images: np.ndarray) -> np.ndarray:
        return np.asarray(self.compute_logits(images).argmax(axis=1))

    def compute_scores(self, images: np.ndarray) -> dict[str, float]:
        probabilities = special.softmax(self.compute_logits(images), axis=1)
        class_fractions = np.bincount(
            probabilities.argmax(axis=1), minlength=probabilities.shape[1]
        ) / len(images)
        return {
            "confidence": float(probabilities.max(axis=1).mean()),
            "rarest": float(class_fractions.min()),
            "commonest": float(class_fractions.max()),
            "frechet": compute_frechet_distance(self.real_features, self.compute_features(images)),
        }


class SampleScorer:
    """Scores codes against `references`, with the held-out codes `real` as the baseline.

    `decode` is None if the codes are the images themselves.
    """

    def __init__(
        self,
        references: np.ndarray,
        real: np.ndarray,
        decode: BatchFunction | None,
        judge: Judge | None,
    ) -> None:
        self._real, self._decode, self._judge = real, decode, judge
        self.code_novelty = self.image_novelty = Novelty(references, real)
        if decode:
            self.image_novelty = Novelty(decode(references), decode(real))

    def __call__(self, codes: np.ndarray) -> dict[str, float]:
        images = self._decode(codes) if self._decode else codes
        scores = self._judge.compute_scores(images) if self._judge else {}
        if self._decode:
            scores["code_novelty"] = self.code_novelty(codes)
        # The spacing decreases with the sample count, so both sets have the same size.
        variety = _compute_spacing(codes[: len(self._real)]) / (_compute_spacing(self._real) or 1.0)
        return scores | {"image_novelty": self.image_novelty(images), "variety": variety}
