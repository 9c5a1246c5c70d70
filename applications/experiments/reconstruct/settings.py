"""The options and presets of `reconstruct`."""

import dataclasses
from pathlib import Path
from typing import Any

from keras_wiener_applications import settings
from keras_wiener_applications.experiments.reconstruct.method_specs import METHOD_SPECS
from keras_wiener_applications.settings import COUNT, SWITCH, declare_option, make_number_parser

METHODS = tuple(METHOD_SPECS)
CRITICS = ("light", "convex", "paper")
_NONNEGATIVE: dict[str, Any] = {"type": make_number_parser(float, 0), "metavar": "X"}
# Each problem's default noise level and methods.
PROBLEM_DEFAULTS = {
    "ct": (0.02, ("direct", "tv", "tgv", "adversarial", "unet_mse", "unet_wiener")),
    "mri": (0.01, ("direct", "tv", "tgv", "bregman")),
    "sequence": (0.01, ("direct", "tv", "bregman")),
    "denoise": (0.1, ("direct", "tv", "tv2", "tgv", "adversarial")),
    "deblur": (0.01, ("direct", "tv", "tgv")),
    "inpaint": (0.01, ("direct", "tv", "tgv")),
}


@dataclasses.dataclass(frozen=True)
class ReconstructSettings(settings.ScoreSettings, settings.TrainingSettings):
    problem: str = declare_option(
        "ct",
        "the inverse problem; sequence is MRI of a moving object",
        choices=tuple(PROBLEM_DEFAULTS),
    )
    methods: tuple[str, ...] | None = declare_option(
        None, "the methods to compare (default: by --problem)", nargs="+", choices=METHODS
    )
    measurements: str | None = declare_option(
        None,
        "reconstruct these measurements instead of simulating them from --data",
        metavar="SOURCE",
    )
    noise: float | None = declare_option(
        None,
        "the noise's standard deviation; simulated CT has an operator of norm 1 "
        "(default: by --problem)",
        **_NONNEGATIVE,
    )
    weight: float | None = declare_option(
        None, "a fixed weight for every regularizer, instead of a tuned one", **_NONNEGATIVE
    )
    nonnegative: bool | None = declare_option(
        None,
        "constrain the image to be real and >= 0 (default: for CT and simulated data)",
        **SWITCH,
    )
    size: int | None = declare_option(
        None,
        "the side of the square images (default: the first image's up to 128, or 64 if built in)",
        type=make_number_parser(int, 16, 2048),
        metavar="N",
    )
    window: tuple[float, ...] | None = declare_option(
        None,
        "clip --data to these values of black and white, such as -1000 1000 for CT; "
        "with --measurements, only the figure",
        type=make_number_parser(float, -1e30),
        nargs=2,
        metavar=("LOW", "HIGH"),
    )
    angles: tuple[float, ...] | None = declare_option(
        None,
        "ct: a count over 180°, or a list in degrees (default: 30 if simulated)",
        type=make_number_parser(float, -1e6),
        nargs="+",
        metavar="X",
    )
    center: float | None = declare_option(
        None,
        "ct: the detector index of the rotation axis in --measurements, from 0",
        **_NONNEGATIVE,
    )
    keep: float = declare_option(
        0.2,
        "mri, inpaint: the fraction of lines or pixels that is measured",
        type=make_number_parser(float, 1e-3, 1),
        metavar="X",
    )
    mask: str | None = declare_option(
        None, "mri, inpaint: a .npy file that is true where measured", metavar="FILE"
    )
    blur: float = declare_option(
        1.5,
        "deblur: the Gaussian kernel's standard deviation",
        type=make_number_parser(float, 0.01, 100),
        metavar="X",
    )
    kernel: str | None = declare_option(
        None, "deblur: a .npy kernel to use instead of --blur", metavar="FILE"
    )
    misalign: float = declare_option(
        0.0, "the standard deviation of a random shift of each measurement row", **_NONNEGATIVE
    )
    unknown_blur: float = declare_option(
        0.0, "the standard deviation of a measurement blur that the operator omits", **_NONNEGATIVE
    )
    tuning_images: int = declare_option(8, "validation images on which weights are tuned", **COUNT)
    critic: str = declare_option(
        "light",
        "light, convex or paper; or the adversarial.keras of an earlier run",
        metavar="NAME",
    )
    critic_steps: int = declare_option(800, "training steps of the critic", **COUNT)
    corrupted: str = declare_option(
        "unpaired",
        "whether the critic's corrupted and clean patches come from the same images",
        choices=("unpaired", "paired"),
    )

    @property
    def critic_path(self) -> Path | None:
        """The file that `critic` names, or None if it names an architecture."""
        return None if self.critic in CRITICS else Path(self.critic).expanduser()


PRESETS = {
    "default": ReconstructSettings(steps=1000, batch_size=2, learning_rate=3e-3),
    "paper": ReconstructSettings(
        size=128, steps=20_000, batch_size=16, critic="paper", critic_steps=2500, corrupted="paired"
    ),
}
