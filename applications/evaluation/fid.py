"""The Fréchet inception distance (Heusel et al., NeurIPS 2017), with a confidence interval."""

import math

import numpy as np
from scipy import linalg, stats

from keras_wiener.batching import split_batches
from keras_wiener_applications.evaluation import inception

# FID is unreliable on a few hundred samples, so smaller image sets are cut into patches.
MIN_SAMPLES = 2000
MAX_SAMPLES = 10_000
_MAX_PATCHES_PER_IMAGE = 64
_JACKKNIFE_BLOCKS = 5
_BATCH_SIZE = 8


def compute_frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two sets of rows."""
    means, factors = [], []
    for rows in (first, second):
        means.append(rows.mean(axis=0, dtype=np.float64))
        centered = (rows - means[-1]) / math.sqrt(len(rows) - 1)
        # For any factors with RᵀR = Σ, tr (Σ₁Σ₂)^½ is the nuclear norm of R₁R₂ᵀ.
        is_tall = len(rows) > rows.shape[1]
        factors.append(np.asarray(np.linalg.qr(centered, "r")) if is_tall else centered)
    product = factors[0] @ factors[1].T
    nuclear_norm = np.sqrt(np.maximum(linalg.eigvalsh(product @ product.T), 0)).sum()
    traces = np.sum(factors[0] ** 2) + np.sum(factors[1] ** 2)
    return max(float(np.sum((means[0] - means[1]) ** 2) + traces - 2 * nuclear_norm), 0.0)


def compute_margin(
    first: np.ndarray, second: np.ndarray, image_indices: np.ndarray
) -> float | None:
    """Return the half-width of a 95% interval of the distance, or None for too few images.

    The jackknife deletes blocks of images; `image_indices` gives the image of each row.
    """
    blocks = image_indices % _JACKKNIFE_BLOCKS
    if len(np.unique(blocks)) < _JACKKNIFE_BLOCKS:
        return None
    replicates = [
        compute_frechet_distance(first[blocks != block], second[blocks != block])
        for block in range(_JACKKNIFE_BLOCKS)
    ]
    standard_error = math.sqrt((_JACKKNIFE_BLOCKS - 1) * np.var(replicates))
    return float(stats.t.ppf(0.975, _JACKKNIFE_BLOCKS - 1) * standard_error)


class Fid:
    """Accumulates the features of `pair_count` image pairs, for one method after another.

    The references must be the same for every method; their features are computed once.
    """

    def __init__(self, pair_count: int) -> None:
        self._network = inception.Inception()
        self._image_count = min(pair_count, MAX_SAMPLES)
        indices = np.linspace(0, pair_count - 1, self._image_count).round().astype(int)
        self._sampled_indices = set(indices.tolist())
        self._samples_per_image = min(math.ceil(MIN_SAMPLES / pair_count), _MAX_PATCHES_PER_IMAGE)
        self._reference_features: dict[int, np.ndarray] = {}
        self._candidate_features: list[np.ndarray] = []
        self._index = 0

    def add_batch(self, references: np.ndarray, candidates: np.ndarray) -> None:
        """Add the next batch of gray or RGB pairs in [0, 1]."""
        for reference, candidate in zip(references, candidates, strict=True):
            if self._index in self._sampled_indices:
                if self._index not in self._reference_features:
                    self._reference_features[self._index] = self._compute_features(reference)
                self._candidate_features.append(self._compute_features(candidate))
            self._index += 1

    def compute_scores(self) -> dict[str, float]:
        """Return `fid` and, given enough images, `fid_margin`; then reset for the next method."""
        references = np.vstack(list(self._reference_features.values()))
        candidates = np.vstack(self._candidate_features)
        self._candidate_features, self._index = [], 0
        image_indices = np.arange(len(references)) // self._samples_per_image
        margin = compute_margin(references, candidates, image_indices)
        interval = {} if margin is None else {"fid_margin": margin}
        return {"fid": compute_frechet_distance(references, candidates), **interval}

    def get_note(self) -> str:
        """Return a sentence for reports that identifies the weights and the samples."""
        samples = f"{self._image_count} images"
        if self._samples_per_image > 1:
            patch_count = self._image_count * self._samples_per_image
            samples = f"{patch_count} half-size patches of {samples}"
        return (
            f"FID uses {inception.WEIGHTS.location} (torchvision's ImageNet weights, not those of "
            f"the original FID) on {samples}; ± is a 95% jackknife interval over images."
        )

    def _compute_features(self, image: np.ndarray) -> np.ndarray:
        samples = image[None]
        if self._samples_per_image > 1:
            rng = np.random.default_rng(self._index)
            height, width = image.shape[0] // 2, image.shape[1] // 2
            corners = rng.integers((height + 1, width + 1), size=(self._samples_per_image, 2))
            samples = np.stack([image[y : y + height, x : x + width] for y, x in corners])
        return np.vstack([self._network(batch) for batch in split_batches(samples, _BATCH_SIZE)])
