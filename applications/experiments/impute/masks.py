"""Undersampling masks, and the interpolation baseline."""

import numpy as np
from scipy import interpolate

from keras_wiener_applications.errors import UserError


def make_sampling_mask(kind: str, keep_every: int, height: int, width: int) -> np.ndarray:
    """Return `(height, width)`, true where measured. The random mask is the same on every call."""
    if kind != "random":
        rows, columns = np.indices((height, width)) % keep_every == 0
        return {"columns": columns, "rows": rows, "grid": rows & columns}[kind]
    mask = np.random.default_rng(0).random((height, width)) < 1 / keep_every
    if not mask.any():
        raise UserError(f"--keep-every {keep_every} keeps no pixel of a {height} x {width} image")
    return mask


def interpolate_bicubic(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill the pixels outside `mask` by cubic interpolation, extending edge values outward."""
    rows, columns = mask.any(axis=1), mask.any(axis=0)
    if not (mask == np.outer(rows, columns)).all():
        points, grid = np.argwhere(mask), tuple(np.indices(mask.shape))
        values = np.moveaxis(images[:, mask], 0, 1)
        cubic, nearest = (
            interpolate.griddata(points, values, grid, method) for method in ("cubic", "nearest")
        )
        return np.moveaxis(np.where(np.isnan(cubic), nearest, cubic), 2, 0).astype(np.float32)
    images = images[:, rows][:, :, columns]
    for axis, is_measured in enumerate((rows, columns), start=1):
        knots = np.flatnonzero(is_measured)
        if not is_measured.all():
            spline = interpolate.make_interp_spline(
                knots, images, min(3, len(knots) - 1), axis=axis
            )
            images = spline(np.clip(np.arange(is_measured.size), knots[0], knots[-1]))
    return images.astype(np.float32)
