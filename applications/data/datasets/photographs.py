"""The built-in natural images: patches of the photographs that ship with scikit-image."""

import importlib.resources
from collections.abc import Iterator

import numpy as np

from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.data.sources import read_file

# Fixed, so that every split has color, edges and texture.
_SPLIT_BY_PHOTOGRAPH = {
    "astronaut.png": "test",
    "camera.png": "test",
    "rocket.jpg": "validation",
    "coins.png": "validation",
    "chelsea.png": "train",
    "coffee.png": "train",
    "motorcycle_left.png": "train",
    "ihc.png": "train",
    "gravel.png": "train",
    "grass.png": "train",
}
_PIXELS_PER_PHOTOGRAPH = 2**20


def read_photographs(size: int) -> Iterator[ImageRecord]:
    """Yield the same square patches on every call, cropped at up to three times `size`."""
    rng = np.random.default_rng(0)
    for name, split in _SPLIT_BY_PHOTOGRAPH.items():
        with (importlib.resources.files("skimage.data") / name).open("rb") as stream:
            [record] = read_file(name, stream)
        pixels, is_training = transforms.flatten_record(record) / 255, split == "train"
        count = max(_PIXELS_PER_PHOTOGRAPH // max(size, 32) ** 2 // (1 if is_training else 2), 4)
        for index in range(count):
            side = min(int(size * rng.uniform(1, 3)), *pixels.shape[:2])
            top, left = (rng.integers(length - side + 1) for length in pixels.shape[:2])
            patch = pixels[top : top + side, left : left + side]
            if is_training:  # Six photographs lack variety in color, orientation and contrast.
                patch = np.rot90(patch, int(rng.integers(4)))[..., rng.permutation(patch.shape[-1])]
                stretched = (patch - patch.min()) / (np.ptp(patch) or 1)
                patch = (patch, stretched, 1 - stretched, stretched**2)[rng.integers(4)]
            yield ImageRecord(
                name=f"{name}#{index}",
                pixels=transforms.fit_square(patch, size),
                nominal_range=(0, 1),
                label=name,
                subject=name,
                subject_kind="photograph",
                split=split,
            )
