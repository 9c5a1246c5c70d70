"""The options and presets of `impute`."""

import dataclasses

from keras_wiener_applications.settings import (
    PAPER_SETTINGS,
    SWITCH,
    LossComparisonSettings,
    declare_option,
    make_number_parser,
)


@dataclasses.dataclass(frozen=True)
class ImputeSettings(LossComparisonSettings):
    mask: str = declare_option(
        "columns", "which pixels are measured", choices=("columns", "rows", "grid", "random")
    )
    keep_every: int = declare_option(
        4, "keep one column, row or pixel in N", type=make_number_parser(int, 2), metavar="N"
    )
    linear_path: bool = declare_option(
        True, "add a learned interpolation that the U-net corrects; it trains much faster", **SWITCH
    )
    # Not an option: the paper's clipping loses data, so only its preset selects it.
    clip_outliers: bool = False


PRESETS = {
    "default": ImputeSettings(size=128, steps=1000, batch_size=4, learning_rate=1e-2),
    "paper": ImputeSettings(
        size=256,
        epochs=300,
        batch_size=32,
        learning_rate=1e-2,
        linear_path=False,
        slices="middle",
        clip_outliers=True,
        **PAPER_SETTINGS,
    ),
}
