"""TV denoising compared with scikit-image: the time to reach the objective at which it stops."""

import functools

import numpy as np
from skimage import data, restoration
from timing import time_side_by_side

from keras_wiener import inverse

CASES = ((32, 128), (8, 512), (256, 32), (1, 128))
WEIGHT, NOISE, IDENTITY = 0.08, 0.1, inverse.Identity()


def compute_objective(x: np.ndarray, y: np.ndarray) -> float:
    x = np.asarray(x, np.float64)
    differences = (np.diff(x, axis=axis, append=x.take([-1], axis)) for axis in (1, 2))
    return float(np.sum((x - y) ** 2) / 2 + WEIGHT * np.hypot(*differences).sum())


def denoise_with_skimage(y: np.ndarray, eps: float) -> np.ndarray:
    denoise = functools.partial(restoration.denoise_tv_chambolle, eps=eps, max_num_iter=5000)
    return np.stack([denoise(image[..., 0], WEIGHT) for image in y])[..., None]


def denoise_with_keras_wiener(y: np.ndarray, iterations: int) -> np.ndarray:
    regularizer = inverse.TV(WEIGHT)
    return np.asarray(
        inverse.reconstruct(IDENTITY, y, regularizer, max_iterations=iterations, tolerance=0.0)
    )


def benchmark_case(count: int, side: int, eps: float) -> None:
    rng = np.random.default_rng(0)
    corners = rng.integers(513 - side, size=(count, 2))
    clean = np.stack([data.camera()[r : r + side, c : c + side, None] for r, c in corners]) / 255
    y = (clean + rng.normal(0, NOISE, clean.shape)).astype(np.float32)
    target_objective, iterations = compute_objective(denoise_with_skimage(y, eps), y), 4
    while compute_objective(denoise_with_keras_wiener(y, iterations), y) > target_objective:
        iterations += max(iterations // 8, 1)
    ms = time_side_by_side(
        {
            "skimage": lambda: denoise_with_skimage(y, eps),
            "keras_wiener": lambda: denoise_with_keras_wiener(y, iterations),
        },
        3,
    )
    cells = f"{ms['skimage']:.1f} | {ms['keras_wiener']:.1f} | {iterations}"
    print(f"| {count} x {side}² | {eps:g} | {cells} | {ms['skimage'] / ms['keras_wiener']:.1f} |")


if __name__ == "__main__":
    print("| Images | Its tolerance | scikit-image, ms | Ours, ms | Our iterations | Speed-up |")
    for case in CASES:
        benchmark_case(*case, eps=2e-4)  # scikit-image's default.
    benchmark_case(*CASES[0], eps=1e-6)
