"""Projection plus back-projection against ASTRA's CPU code, and the memory of a large scan."""

import time
from collections.abc import Callable

import astra
import numpy as np
import peak_memory
import tensorflow as tf
from timing import time_side_by_side

from keras_wiener.inverse import Radon

# (size, angles). The last two have fewer symmetries than an even count on a square.
CASES: list[tuple[int, int | np.ndarray]] = [
    (128, 30),
    (256, 180),
    (200, 75),
    (128, np.arange(30) * 111.246 % 180),
]


def build_astra_gram(radon: Radon, size: int) -> Callable[[np.ndarray], np.ndarray]:
    volume = astra.create_vol_geom(size, size)
    beam = astra.create_proj_geom("parallel", 1.0, radon.detectors, np.deg2rad(radon.angles))
    matrix = astra.OpTomo(astra.create_projector("linear", beam, volume))
    return lambda images: np.stack([matrix.BP(matrix.FP(image)) for image in images[..., 0]])


def benchmark_batch(radon: Radon, size: int, batch_size: int) -> None:
    apply_astra = build_astra_gram(radon, size)
    images = np.random.default_rng(0).random((batch_size, size, size, 1), np.float32)
    tensor = tf.constant(images)

    def apply_gram(values: tf.Tensor) -> tf.Tensor:
        return radon.adjoint(radon(values))

    graph = tf.function(apply_gram)
    np.testing.assert_allclose(apply_gram(tensor)[:1, ..., 0], apply_astra(images[:1]), rtol=5e-3)
    subset = images[:2]  # ASTRA takes one image at a time, so two suffice.
    candidates = {
        "eager": lambda: apply_gram(tensor),
        "graph": lambda: graph(tensor),
        "astra": lambda: apply_astra(subset),
    }
    times = time_side_by_side(candidates, rounds=3)
    astra_ms = times.pop("astra") / len(subset)
    summary = ", ".join(
        f"{name} {ms / batch_size:.2f} ms ({astra_ms * batch_size / ms:.1f}x)"
        for name, ms in times.items()
    )
    print(f"{size}² x {len(radon.angles)}, batch {batch_size}: ASTRA {astra_ms:.1f} ms, {summary}")


def measure_large_scan() -> float:
    radon = Radon((512, 512), 720)
    start = time.perf_counter()
    radon.pseudo_inverse(radon(tf.ones([1, 512, 512, 1])))
    print(f"512² x 720, projection and FBP with setup: {time.perf_counter() - start:.1f} s")
    return peak_memory.read_memory_megabytes("VmHWM")


if __name__ == "__main__":
    for size, angles in CASES:
        radon = Radon((size, size), angles)
        for batch_size in (1, 32):
            benchmark_batch(radon, size, batch_size)
    print(
        f"Peak memory of that process: {peak_memory.run_in_new_process(measure_large_scan):.0f} MB"
    )
