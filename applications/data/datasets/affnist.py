"""affNIST: the published files, and distortions that are drawn in the same way."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import io, ndimage

from keras_wiener_applications.data import files
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError, wrap_read_errors

DIGIT_SIZE, FRAME_SIZE = 28, 40
_MAX_DEGREES, _MAX_SHEAR, _MAX_STRETCH = 20.0, 0.2, 0.2


def read_affnist(path: Path) -> Iterator[ImageRecord]:
    """Yield the digits of a `.mat` file, or of every one in a directory or zip."""
    with files.list_files(path) as entries:
        mat_files = [entry for entry in entries if entry.name.lower().endswith(".mat")]
        if not mat_files:
            raise UserError(f"{path} holds no .mat files")
        for file in sorted(mat_files, key=lambda entry: entry.name):
            with wrap_read_errors(file.name), file.open() as stream:
                content = io.loadmat(stream, variable_names=["affNISTdata"], simplify_cells=True)
                if "affNISTdata" not in content:
                    raise UserError(f"{file.name} is not an affNIST file: it has no affNISTdata")
                labels = np.ravel(content["affNISTdata"]["label_int"])
                digits = content["affNISTdata"]["image"].T.reshape(-1, FRAME_SIZE, FRAME_SIZE)
            for index, (digit, label) in enumerate(zip(digits, labels, strict=True)):
                yield ImageRecord(
                    name=f"{Path(file.name).name}#{index}",
                    pixels=digit,
                    nominal_range=(0, 255),
                    label=str(int(label)),
                )


def distort_images(images: np.ndarray, seed: int) -> np.ndarray:
    """Rotate, shear, stretch and shift each image, keeping its non-zero pixels in the frame.

    An image's distortion depends only on the seed and its index.
    """
    distorted = np.empty_like(images)
    for index, image in enumerate(images):
        rng = np.random.default_rng([seed, index])
        angle = np.radians(rng.uniform(-_MAX_DEGREES, _MAX_DEGREES))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear = np.array([[1, 0], [rng.uniform(-_MAX_SHEAR, _MAX_SHEAR), 1]])
        matrix = np.diag(1 + rng.uniform(-_MAX_STRETCH, _MAX_STRETCH, 2)) @ shear @ rotation
        last_index = np.array(image.shape[:2]) - 1
        foreground = np.argwhere(image.any(axis=-1)) if image.any() else last_index[None] / 2
        positions = foreground @ matrix.T
        margin = np.abs(matrix).sum(axis=1) - 1  # Interpolation spreads a pixel this far.
        low, high = margin - positions.min(axis=0), last_index - margin - positions.max(axis=0)
        offset = np.where(low < high, low + rng.random(2) * (high - low), (low + high) / 2)
        inverse = np.linalg.inv(matrix)
        for channel in range(image.shape[-1]):
            distorted[index, ..., channel] = ndimage.affine_transform(
                image[..., channel], inverse, -inverse @ offset, order=1, mode="grid-constant"
            )
    return distorted
