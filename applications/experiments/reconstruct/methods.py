"""The variational methods that `reconstruct` compares, and the tuning of their weights."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.optimize import elementwise

from keras_wiener import inverse
from keras_wiener.atomic_write import write_atomically
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.reconstruct.method_specs import CRITIC_FILE, METHOD_SPECS
from keras_wiener_applications.experiments.reconstruct.settings import ReconstructSettings
from keras_wiener_applications.runs import stored_models
from keras_wiener_applications.runs.directory import OPERATOR, RunDirectory, write_json

# Replaces a noise level of 0, since a weight of 0 would leave the image undetermined.
_FALLBACK_NOISE_LEVEL = 1e-3
_MAX_LOG2_FACTOR = 6
_REFINEMENT_STEPS = 2
# Blur can move between the image and the filter for thousands of iterations without a better score.
_WIENER_MAX_ITERATIONS = 400


def save_export_files(run: RunDirectory, operator: inverse.Operator, critic: Any) -> None:
    """Save what `export` needs: the operator, and any critic with its tuned weight."""
    write_json(run.results / OPERATOR, keras.saving.serialize_keras_object(operator))
    if critic is not None:
        with write_atomically(run.results / CRITIC_FILE) as temporary_path:
            critic.save(temporary_path)


def load_critic(path: Path) -> inverse.AdversarialRegularizer:
    """Return the adversarial regularizer in a `.keras` file."""
    critic = stored_models.load_model(path)
    if not isinstance(critic, inverse.AdversarialRegularizer):
        raise UserError(f"{path} holds no adversarial regularizer")
    return critic


@dataclasses.dataclass(frozen=True)
class Variational:
    """The variational method `name`. `factor` scales the weight derived from the noise level."""

    name: str
    operator: inverse.Operator
    settings: ReconstructSettings
    critic: inverse.AdversarialRegularizer | None = None
    factor: float = 1.0

    @property
    def regularizer(self) -> Any:
        spec = METHOD_SPECS[self.name]
        if not spec.uses_critic:
            return getattr(inverse, spec.regularizer)(self.settings.weight)
        assert self.critic is not None
        self.critic.weight = self.settings.weight
        return self.critic

    @property
    def noise_level(self) -> float:
        return self.factor * (self.settings.noise or _FALLBACK_NOISE_LEVEL)

    @property
    def options(self) -> dict[str, Any]:
        """The solver's keyword arguments, apart from `noise_level`."""
        options: dict[str, Any] = {"nonnegative": bool(self.settings.nonnegative)}
        if METHOD_SPECS[self.name].data_term == "wiener":
            is_per_row = self.settings.problem == "ct" or self.settings.misalign
            distortion_std = math.hypot(self.settings.misalign, self.settings.unknown_blur)
            max_lag = min(max(math.ceil(3 * distortion_std), 4), 12)
            options["data_term"] = inverse.WienerDataTerm(max_lag, rank=1 if is_per_row else 2)
            options["max_iterations"] = _WIENER_MAX_ITERATIONS
        return options

    def __call__(self, measurements: tf.Tensor, **options: Any) -> Any:
        """Return the solver's result; `options` are further arguments for it."""
        uses_bregman = METHOD_SPECS[self.name].uses_bregman
        solver: Any = inverse.bregman if uses_bregman else inverse.reconstruct
        options |= {"noise_level": self.noise_level, **self.options}
        return solver(self.operator, measurements, self.regularizer, **options)

    def solve_with_status(self, measurements: tf.Tensor, progress: bool) -> tuple[tf.Tensor, bool]:
        """Return the images, and whether all of them converged."""
        if "max_iterations" in self.options:
            images, history = self(measurements, progress=progress, return_history=True)
            return images, bool(history.converged.all())
        # At their default limit the solvers warn. A history costs time, and `bregman` has none.
        with warnings.catch_warnings(record=True, action="always") as records:
            images = self(measurements, progress=progress)
        unrelated = [record for record in records if "max_iterations" not in str(record.message)]
        for record in unrelated:
            warnings.warn_explicit(record.message, record.category, record.filename, record.lineno)
        return images, len(unrelated) == len(records)


def tune_weight_factor(compute_score: Callable[[float], float]) -> float:
    """Return the factor from 1/64 to 64 with the highest score that a local search finds."""
    costs: dict[float, float] = {}

    def compute_cost(exponent: float) -> float:
        if exponent not in costs:
            costs[exponent] = -compute_score(2.0**exponent)
        return costs[exponent]

    # Unit steps give a tighter bracket than SciPy's growing ones, which saves solves.
    best, step = 0.0, (-1.0 if compute_cost(0.0) > compute_cost(-1.0) else 1.0)
    while abs(best) < _MAX_LOG2_FACTOR and compute_cost(best + step) < compute_cost(best):
        best += step
    if abs(best) < _MAX_LOG2_FACTOR:
        elementwise.find_minimum(
            np.vectorize(compute_cost, otypes=[float]),
            (best - 1, best, best + 1),
            maxiter=_REFINEMENT_STEPS,
        )
    return float(2.0 ** min(costs, key=costs.__getitem__))
