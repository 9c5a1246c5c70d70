"""The options and presets of `generate`."""

import dataclasses

from keras_wiener_applications import settings
from keras_wiener_applications.settings import COUNT, declare_option, make_number_parser

METHODS = ("gaussian", "mixture", "kde", "equation10", "euclidean", "wiener")
LARGEST_DEFAULT_SIZE = 64


@dataclasses.dataclass(frozen=True)
class GenerateSettings(settings.TrainingSettings):
    size: int | None = declare_option(
        None,
        "the side of the square images, a multiple of 4 (default: the first image's, up to 64)",
        type=make_number_parser(int, 8, 512),
        metavar="N",
    )
    space: str = declare_option(
        "codes",
        "sample an autoencoder's codes, or the pixels directly",
        choices=("codes", "pixels"),
    )
    latent_size: int | None = declare_option(
        None, "the length of a code (default: 31 for gray images and 51 for color)", **COUNT
    )
    references: int = declare_option(
        20_000, "the maximum number of references", type=make_number_parser(int, 10), metavar="N"
    )
    label: str | None = declare_option(None, "use only references with this label", metavar="NAME")
    samples: int = declare_option(
        2000, "the number of samples per method", type=make_number_parser(int, 2), metavar="N"
    )
    diffusion_steps: int = declare_option(
        100,
        "the number of steps of the wiener and euclidean methods",
        type=make_number_parser(int, 1, 10**6),
        metavar="N",
    )
    methods: tuple[str, ...] | None = declare_option(
        None,
        "the samplers to compare (default: all but euclidean on codes; kde and wiener on pixels)",
        nargs="+",
        choices=METHODS,
    )
    equation10: str = declare_option(
        "tuned",
        "the settings of the equation10 method: tuned on MNIST, or one of the paper's",
        choices=("tuned", "mnist", "celeba"),
    )


_DEFAULT = GenerateSettings(steps=4000, augment=False, validation=0.0)
PRESETS = {
    "default": _DEFAULT,
    "paper": dataclasses.replace(_DEFAULT, data="tfds:mnist", equation10="mnist", epochs=20),
    "paper-faces": dataclasses.replace(
        _DEFAULT, data="tfds:celeb_a", equation10="celeba", epochs=20
    ),
}
