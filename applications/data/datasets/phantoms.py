"""The built-in data for CT and MRI: random ellipses inside an elliptical body."""

from collections.abc import Iterator

import numpy as np
from skimage.transform import downscale_local_mean

from keras_wiener_applications.data.record import ImageRecord

_PHANTOM_COUNT, _OVERSAMPLING = 160, 2


def read_phantoms(size: int) -> Iterator[ImageRecord]:
    """Yield the same generated images on every call."""
    rng = np.random.default_rng(0)
    axis = np.linspace(-1, 1, size * _OVERSAMPLING)
    points = axis + 1j * axis[:, None]

    def draw_ellipse(center: complex, min_radius: float, max_radius: float) -> np.ndarray:
        rotated = (points - center) * np.exp(1j * rng.uniform(0, np.pi))
        radius_x, radius_y = rng.uniform(min_radius, max_radius, 2)
        return np.asarray((rotated.real / radius_x) ** 2 + (rotated.imag / radius_y) ** 2 < 1)

    for index in range(_PHANTOM_COUNT):
        body = draw_ellipse(0, 0.7, 0.95)
        image = np.full(points.shape, rng.uniform(0.35, 0.6))
        for _ in range(rng.integers(6, 14)):
            organ = draw_ellipse(complex(*rng.uniform(-0.55, 0.55, 2)), 0.04, 0.3)
            shading = (points * complex(*rng.normal(0, 0.2, 2))).real
            image = np.where(organ, rng.uniform(0.05, 0.95) + shading, image)
        pixels = downscale_local_mean(np.clip(image, 0, 1) * body, _OVERSAMPLING)
        yield ImageRecord(
            name=f"phantom#{index}", pixels=pixels.astype(np.float32), nominal_range=(0, 1)
        )
