"""The cost of a step of `fit` on the paper's autoencoder, with MSE and with `WienerLoss()`."""

import functools

import numpy as np
from timing import time_side_by_side

import keras_wiener as kw
from keras_wiener_applications.models import build_autoencoder

BATCH_SIZE, STEPS = 32, 10


def main() -> None:
    images = np.random.default_rng(0).random((STEPS * BATCH_SIZE, 64, 64, 3), np.float32)
    calls = {}
    for name, loss in (("mse", "mse"), ("wiener", kw.WienerLoss())):
        model = build_autoencoder()
        model.compile("adam", loss)
        calls[name] = functools.partial(model.fit, images, images, BATCH_SIZE, verbose=0)
    mse_ms, wiener_ms = (time_ms / STEPS for time_ms in time_side_by_side(calls, 9).values())
    print(f"MSE {mse_ms:.1f} ms, Wiener {wiener_ms:.1f} ms, ratio {wiener_ms / mse_ms:.3f}")


if __name__ == "__main__":
    main()
