"""The options and presets of `classify`."""

import dataclasses

from keras_wiener_applications import settings
from keras_wiener_applications.settings import COUNT, SWITCH, declare_option, make_number_parser

METHODS = ("manhattan", "equation11", "correlation", "correlation_poses", "wiener", "wiener_poses")


@dataclasses.dataclass(frozen=True)
class ClassifySettings(settings.DataSettings):
    """Each field is a command-line option."""

    test_data: str | None = declare_option(
        None, "labeled images to test on, instead of a fraction of --data", metavar="SOURCE"
    )
    affnist: str | None = declare_option(
        None, "test on affNIST: a .mat file, or a directory or zip of them", metavar="PATH"
    )
    distort: bool | None = declare_option(
        None,
        "pad the images with black, and rotate, shear, stretch and shift the queries "
        "(default: for 28 x 28 gray --data, unless test images are given)",
        **SWITCH,
    )
    size: int | None = declare_option(
        None,
        "the side length of the square images (default: the first image's, up to 64)",
        type=make_number_parser(int, 4, 1024),
        metavar="N",
    )
    references: int | None = declare_option(None, "use at most this many references", **COUNT)
    queries: int = declare_option(2000, "score at most this many held-out images", **COUNT)
    methods: tuple[str, ...] = declare_option(
        METHODS, "the distances to compare", nargs="+", choices=METHODS
    )
    neighbors: int = declare_option(
        5, "the number of neighbors that vote in the correlation and wiener methods", **COUNT
    )
    search: str = declare_option(
        "exact",
        "the search of the correlation and wiener methods; shortlist is faster and approximate, "
        "and the report shows its recall",
        choices=("exact", "shortlist"),
    )
    rotations: tuple[float, ...] = declare_option(
        (-15.0, 0.0, 15.0),
        "the angles, in degrees, that the _poses methods search",
        nargs="+",
        type=make_number_parser(float, -360, 360),
        metavar="X",
    )
    scales: tuple[float, ...] = declare_option(
        (0.87, 1.0, 1.15),
        "the scale factors that the _poses methods search",
        nargs="+",
        type=make_number_parser(float, 0.1, 10),
        metavar="X",
    )


PRESETS = {
    "default": ClassifySettings(validation=0.0),
    "paper": ClassifySettings(data="tfds:mnist", validation=0.0, queries=10_000),
}
