"""The options and presets of `compress`."""

import dataclasses

from keras_wiener_applications.settings import (
    COUNT,
    PAPER_SETTINGS,
    LossComparisonSettings,
    declare_option,
)


@dataclasses.dataclass(frozen=True)
class CompressSettings(LossComparisonSettings):
    latent_size: int = declare_option(128, "the length of an image's code", **COUNT)


PRESETS = {
    "default": CompressSettings(),
    "paper": CompressSettings(
        data="tfds:celeb_a", epochs=100, batch_size=512, learning_rate=1e-3, **PAPER_SETTINGS
    ),
}
# Without --data. Smaller patches show detail after a minute or two of training on a laptop.
DEMO_SETTINGS = CompressSettings(size=32, steps=1500)
