"""The samplers that `generate` compares."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from keras_wiener import diffusion
from keras_wiener_applications.experiments.generate.settings import GenerateSettings

# Tuned by random search on MNIST's validation digits.
_TUNED_ENERGY = diffusion.Equation10(gamma=0.01, prewhitening=0.75, standardize=True)
_TUNED_STEP_SIZES, _TUNED_VARIANCES = (2.3, 0.25), (0.037, 0.00016)


@dataclasses.dataclass(frozen=True)
class ConfiguredDiffusion:
    """A sampler with the seed and schedule of one of the compared methods."""

    sampler: diffusion.WienerDiffusion
    seed: int
    steps: int | None = None
    schedule: diffusion.Schedule | None = None

    @classmethod
    def from_method(cls, method: str, references: np.ndarray, settings: GenerateSettings) -> Self:
        """Return the sampler for `"wiener"`, `"euclidean"` or `"equation10"`."""
        rank = 2 if references.ndim == 4 else None  # Images may have any channel count.
        build_sampler = functools.partial(diffusion.WienerDiffusion, references, rank=rank)
        if method != "equation10":
            energy = diffusion.SoftMinimum(filter_noise=0) if method == "euclidean" else None
            sampler = build_sampler(energy=energy)
            return cls(sampler, settings.seed, steps=settings.diffusion_steps)
        if settings.equation10 == "tuned":
            sampler = build_sampler(energy=_TUNED_ENERGY)
            first, last = (size / len(references) for size in _TUNED_STEP_SIZES)
            schedule = diffusion.Schedule.cosine(200, (first, last), _TUNED_VARIANCES)
        else:
            sampler = build_sampler(energy=diffusion.Equation10())
            schedule = diffusion.Schedule.paper(settings.equation10, len(references))
        return cls(sampler, settings.seed, schedule=schedule)

    def sample(
        self, count: int, *, weights: np.ndarray | None = None, seed_offset: int = 0
    ) -> np.ndarray:
        samples = self.sampler.sample(
            count,
            self.seed + seed_offset,
            weights=weights,
            steps=self.steps,
            schedule=self.schedule,
        )
        return np.asarray(samples)

    def trajectory(self, count: int, frames: int) -> np.ndarray:
        states = self.sampler.trajectory(
            count, self.seed, frames=frames, steps=self.steps, schedule=self.schedule
        )
        return np.asarray(states)


def sample_gaussian_mixture(
    references: np.ndarray, count: int, seed: int, components: int
) -> np.ndarray:
    """Fit a Gaussian mixture to `references`, and return `count` samples in random order."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture = GaussianMixture(components, max_iter=300, random_state=seed)
        samples = mixture.fit(references.astype(np.float64)).sample(count)[0]
    return np.random.default_rng(seed).permutation(samples).astype(np.float32)


def sample_kernel_density(
    references: np.ndarray,
    count: int,
    seed: int,
    compute_novelty: Callable[[np.ndarray], float],
    target_novelty: float,
) -> np.ndarray:
    """Add normal noise to random references, at the bandwidth that gives `target_novelty`."""
    rng = np.random.default_rng(seed)
    centers = references[rng.integers(len(references), size=count)]
    std = references.std(axis=0) if references.ndim == 2 else references.std()
    noise = std * rng.standard_normal(centers.shape, np.float32)

    def compute_novelty_error(bandwidth: float) -> float:
        return abs(compute_novelty(centers + np.float32(bandwidth) * noise) - target_novelty)

    result = optimize.minimize_scalar(compute_novelty_error, bounds=(0, 2), options={"xatol": 2e-3})
    return np.asarray(centers + np.float32(result.x) * noise)
