"""The settings that experiments share, and their command-line options. It loads no library."""

import argparse
import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from keras_wiener_applications.errors import UserError

LOSSES = ("mse", "wiener", "equation7", "l1", "ssim", "focal_frequency")


def make_number_parser(
    number_type: Callable[[str], Any], minimum: float, maximum: float = math.inf
) -> Callable[[str], Any]:
    """Return an argparse type for finite numbers from `minimum` to `maximum`."""

    def parse_number(text: str) -> Any:
        value = number_type(text)
        if not (minimum <= value <= maximum and math.isfinite(value)):
            bounds = f">= {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
            raise argparse.ArgumentTypeError(f"expected a number {bounds}, got {text}")
        return value

    parse_number.__name__ = number_type.__name__  # argparse shows it for text that is no number.
    return parse_number


def declare_option(default: Any, help: str, **argparse_options: Any) -> Any:
    """Declare a dataclass field that is also a command-line option."""
    return dataclasses.field(default=default, metadata={"help": help, **argparse_options})


COUNT = {"type": make_number_parser(int, 1), "metavar": "N"}
SWITCH = {"action": argparse.BooleanOptionalAction}
_SEED = {"type": make_number_parser(int, 0, 2**31), "metavar": "N"}


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    """The options of every command that scores images against references."""

    data_range: float | None = declare_option(
        None,
        "the span of values on which scores are taken, in the files' units "
        "(default: from the bit depth or the extremes of the data)",
        type=make_number_parser(float, 1e-300),
        metavar="X",
    )


@dataclasses.dataclass(frozen=True)
class PerceptualSettings(ScoreSettings):
    """The options of the scores that need pretrained networks."""

    perceptual: bool = declare_option(
        False, "add LPIPS and FID; needs the `perceptual` extra and downloads weights", **SWITCH
    )
    fid: bool = declare_option(True, "--no-fid leaves the slow FID out of --perceptual", **SWITCH)
    lpips: tuple[Literal["vgg", "alex"], ...] = declare_option(
        ("vgg",), "the LPIPS variants of --perceptual", nargs="+", choices=("vgg", "alex")
    )
    vgg_weights: str | None = declare_option(
        None, "a local file of VGG-16's weights, instead of the download", metavar="FILE"
    )
    alex_weights: str | None = declare_option(
        None, "a local file of AlexNet's weights, instead of the download", metavar="FILE"
    )
    lpips_heads: str | None = declare_option(
        None, "a local directory with LPIPS's vgg.pth and alex.pth", metavar="DIR"
    )


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The options of every experiment."""

    data: str | None = declare_option(
        None,
        "a directory, zip, image, .npy, .npz[:KEY], NIfTI or DICOM file, or tfds:NAME "
        "(default: built-in images)",
        metavar="SOURCE",
    )
    slices: Literal["all", "middle"] | None = declare_option(
        None,
        "which sagittal slices of a NIfTI volume to use "
        "(default: all; middle for classify and generate)",
        choices=("all", "middle"),
    )
    seed: int = declare_option(0, "the seed of everything but the split", **_SEED)
    validation: float = declare_option(
        0.1,
        "the fraction of subjects for validation",
        type=make_number_parser(float, 0, 0.9),
        metavar="X",
    )
    test: float = declare_option(
        0.2,
        "the fraction of subjects for testing",
        type=make_number_parser(float, 1e-6, 0.9),
        metavar="X",
    )
    validation_subjects: tuple[str, ...] | None = declare_option(
        None, "the validation subjects, instead of a random fraction", nargs="+", metavar="NAME"
    )
    test_subjects: tuple[str, ...] | None = declare_option(
        None, "the test subjects, instead of a random fraction", nargs="+", metavar="NAME"
    )
    group_by_directory: bool | None = declare_option(
        None, "whether each directory is one subject (default: from the layout)", **SWITCH
    )
    split_seed: int = declare_option(0, "the seed of the split", **_SEED)
    score_on: str = declare_option(
        "test", "the split to score; use validation while tuning", choices=("test", "validation")
    )

    @property
    def named_splits(self) -> dict[str, str]:
        """The split of each subject that the user has named."""
        validation, test = self.validation_subjects or (), self.test_subjects or ()
        if overlap := set(validation) & set(test):
            raise UserError(f"subject {min(overlap)} is named for both validation and testing")
        return dict.fromkeys(validation, "validation") | dict.fromkeys(test, "test")


@dataclasses.dataclass(frozen=True)
class TrainingSettings(DataSettings):
    """The options of every experiment that trains a network."""

    steps: int = declare_option(2000, "training steps per model", **COUNT)
    epochs: int | None = declare_option(None, "training epochs, instead of --steps", **COUNT)
    batch_size: int = declare_option(32, "images per step", **COUNT)
    learning_rate: float = declare_option(
        3e-3, "Adam's peak learning rate", type=make_number_parser(float, 1e-12), metavar="X"
    )
    schedule: str = declare_option(
        "cosine", "the learning rate's schedule", choices=("cosine", "constant")
    )
    augment: bool = declare_option(True, "flip and shift the training images", **SWITCH)


@dataclasses.dataclass(frozen=True)
class LossComparisonSettings(PerceptualSettings, TrainingSettings):
    """The options of every comparison of losses."""

    losses: tuple[str, ...] = declare_option(
        ("mse", "wiener"),
        f"any of {', '.join(LOSSES)}, with options as in wiener:window=16,learning_rate=0.002",
        nargs="+",
        metavar="LOSS",
    )
    repeats: int = declare_option(1, "train each loss from this many consecutive seeds", **COUNT)
    size: int = declare_option(
        64, "the side of the square images", type=make_number_parser(int, 16, 4096), metavar="N"
    )
    target_noise: float = declare_option(
        0.0,
        "the standard deviation of Gaussian noise on the training targets, on a range of 1",
        type=make_number_parser(float, 0),
        metavar="X",
    )


# The paper splits 80/20 with no validation set, and only scores the 20%.
PAPER_SETTINGS: dict[str, Any] = {
    "losses": ("mse", "equation7", "wiener"),
    "schedule": "constant",
    "augment": False,
    "validation": 0.0,
    "perceptual": True,
}


def add_options(parser: argparse.ArgumentParser, defaults: Any) -> None:
    """Add an option for each field of the dataclass `defaults` that declares one."""
    for field in dataclasses.fields(defaults):
        if not field.metadata:
            continue
        options, default = dict(field.metadata), getattr(defaults, field.name)
        if default is not None:
            text = " ".join(map(str, default)) if isinstance(default, tuple) else default
            options["help"] += f" (default: {text})"
        parser.add_argument("--" + field.name.replace("_", "-"), default=None, **options)


def add_experiment_arguments(
    parser: argparse.ArgumentParser, presets: Mapping[str, DataSettings], default_output: str
) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(default_output),
        metavar="DIR",
        help=f"the run directory (default: {default_output})",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --out")
    parser.add_argument(
        "--preset", choices=presets, default="default", help="paper: the paper's data and settings"
    )
    add_options(parser, presets["default"])


def resolve_settings[T: DataSettings | ScoreSettings](args: argparse.Namespace, defaults: T) -> T:
    """Return `defaults`, overridden by the options that the user passed."""
    values = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(defaults)}
    changes = {name: value for name, value in values.items() if value is not None}
    if "steps" in changes:
        if "epochs" in changes:
            raise UserError("pass --steps or --epochs, not both")
        changes["epochs"] = None
    for name, items in changes.items():
        if isinstance(items, list):  # A repeated name counts once, but numbers may repeat.
            changes[name] = tuple(dict.fromkeys(items) if isinstance(items[0], str) else items)
    return dataclasses.replace(defaults, **changes)
