"""Schedules of the Langevin step's size α, noise variance β and temperature τ."""

import dataclasses
from typing import Any, Self

import numpy as np

from keras_wiener import validation

_MAX_STEPS = 1_000_000
# The step count, the first and last α, and the first and last β.
_PAPER_SCHEDULES = {"mnist": (200, (500, 1), (0.01, 0.8)), "celeba": (400, (3000, 300), (0.1, 4))}


def _validate_steps(steps: object) -> int:
    count = validation.validate_int("steps", steps)
    if count > _MAX_STEPS:
        raise validation.make_argument_error("steps", f"at most {_MAX_STEPS:,}", f"steps={count}")
    return count


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """The parameters of each Langevin step. A scalar applies to every step.

    Args:
        step_sizes: α. A step is -α/2 times the energy's gradient.
        variances: β, the variance of the noise that each step adds.
        temperatures: τ, at which the energy is evaluated. A Metropolis step targets exp(-E / τ).
            Defaults to 1.
        start_deviation: The standard deviation of the normal initial states. Defaults to the root
            mean square of the references.

    Raises:
        ValueError: If the lengths differ, a value is negative or not finite, or a temperature is 0.
    """

    step_sizes: Any
    variances: Any
    temperatures: Any = 1.0
    start_deviation: float | None = None

    def __post_init__(self) -> None:
        names = ("step_sizes", "variances", "temperatures")
        columns = [np.atleast_1d(np.asarray(getattr(self, name), float)) for name in names]
        steps = max(map(len, columns))
        for name, values in zip(names, columns, strict=True):
            is_in_range = values > 0 if name == "temperatures" else values >= 0
            if (
                values.shape not in ((1,), (steps or 1,))
                or not (is_in_range & np.isfinite(values)).all()
            ):
                bound = ">" if name == "temperatures" else ">="
                expected = f"one finite number {bound} 0, or one for each of {steps} steps"
                raise validation.make_argument_error(name, expected, f"{name}={values}")
            object.__setattr__(self, name, np.broadcast_to(values, steps))
        if self.start_deviation is not None:
            validation.validate_float("start_deviation", self.start_deviation)

    def __len__(self) -> int:
        return len(self.step_sizes)

    @classmethod
    def cosine(
        cls, steps: int, step_sizes: tuple[float, float], variances: tuple[float, float]
    ) -> Self:
        """Interpolate α and β along half a period of a cosine.

        Args:
            steps: The number of steps, from 1 to 1,000,000.
            step_sizes: The first and last α.
            variances: The first and last β.

        Returns:
            A schedule at temperature 1.

        Raises:
            ValueError: If an argument is out of range.
        """
        progress = (1 - np.cos(np.linspace(0, np.pi, _validate_steps(steps)))) / 2
        return cls(*(first + (last - first) * progress for first, last in (step_sizes, variances)))

    @classmethod
    def paper(cls, data: str, references: int = 1) -> Self:
        """Return one of the paper's cosine schedules, for `Equation10`.

        Args:
            data: `"mnist"` or `"celeba"`.
            references: The number of references, by which the step sizes are divided: they are
                stable on the mean of the energy's terms, but not on their sum. Defaults to 1.

        Returns:
            A schedule of 200 steps for `"mnist"`, or 400 for `"celeba"`.

        Raises:
            ValueError: If `data` is unknown or `references` is not a positive integer.
        """
        validation.validate_choice("data", data, _PAPER_SCHEDULES)
        steps, (first, last), variances = _PAPER_SCHEDULES[data]
        count = validation.validate_int("references", references)
        return cls.cosine(steps, (first / count, last / count), variances)

    @classmethod
    def annealed(cls, steps: int, first: float, last: float) -> Self:
        """Return a reverse diffusion with a geometrically decreasing noise level σ.

        The energy at temperature σ² must be -σ² times the log density of the data plus normal
        noise of standard deviation σ. The last step denoises and adds no noise.

        Args:
            steps: The number of steps, from 1 to 1,000,000.
            first: σ at the first step.
            last: σ at the last step, with 0 < `last` <= `first`.

        Returns:
            A schedule whose temperatures are σ².

        Raises:
            ValueError: If an argument is out of range.
        """
        first = validation.validate_float("first", first, positive=True)
        last = validation.validate_float("last", last, positive=True, maximum=first)
        temperatures = np.geomspace(last, first, _validate_steps(steps))[::-1] ** 2
        next_temperatures = np.append(temperatures[1:], 0)
        removed_fraction = np.maximum(1 - next_temperatures / temperatures, 0)
        return cls(
            2 * removed_fraction,
            next_temperatures * removed_fraction,
            temperatures,
            float(temperatures[0] ** 0.5),
        )
