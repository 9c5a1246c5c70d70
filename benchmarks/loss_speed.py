"""Time the value and gradient of `WienerLoss()` beside PyTorch and JAX baselines.

Set KERAS_BACKEND to select the backend of `WienerLoss()`.
"""

import argparse
import os
import statistics

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves GPU memory for PyTorch.

import jax_loss
import keras
import loss_calls
import numpy as np
import torch
import torch_loss
from timing import time_side_by_side

import keras_wiener as kw

TUNING_SHAPES = [
    "128x64x64x3",
    "32x256x256x1",
    "256x28x28x1",
    "16x100x150x3",
    "2x1024x1024x3",
    "64x4096x1",
    "2x48x48x48x1",
]
# The implementation was not tuned on these.
HELD_OUT_SHAPES = ["8x32x32x3", "8x224x224x3", "4x362x362x1", "32x22050x1", "1x40x96x80x1"]


def assert_agreement(calls: dict[str, loss_calls.Call]) -> None:
    """Check every call's value and gradient against the PyTorch baseline's."""

    def compute_arrays(call: loss_calls.Call) -> tuple[float, np.ndarray]:
        value, gradient = call()
        if isinstance(gradient, torch.Tensor):
            gradient = gradient.movedim(1, -1).cpu()
        return float(value), np.asarray(gradient)

    expected_value, expected_gradient = compute_arrays(calls["PyTorch"])
    for name, call in calls.items():
        value, gradient = compute_arrays(call)
        np.testing.assert_allclose(value, expected_value, rtol=1e-4, err_msg=name)
        error = np.linalg.norm(gradient - expected_gradient) / np.linalg.norm(expected_gradient)
        np.testing.assert_array_less(error, 1e-4, err_msg=name)


def time_shape(shape: str, with_torch_compile: bool) -> dict[str, float]:
    """Return each implementation's time in ms, with that of `WienerLoss()` first."""
    pair = loss_calls.make_inputs(shape)
    loss = kw.WienerLoss(data_format=loss_calls.get_data_format())
    calls = {"Ours": loss_calls.build_call(loss, *pair)}
    if keras.config.backend() != "torch":
        calls["Ours, eager"] = loss_calls.build_call(loss, *pair, is_eager=True)
    calls["PyTorch"] = torch_loss.build_value_and_gradient(*pair)
    if with_torch_compile:
        calls["torch.compile"] = torch_loss.build_value_and_gradient(*pair, is_compiled=True)
    calls["JAX"] = jax_loss.build_value_and_gradient(*pair)
    assert_agreement(calls)
    # The best round counts, since in some rounds the scheduler puts two threads on one core.
    return time_side_by_side(calls, summarize_rounds=min)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", default=TUNING_SHAPES + HELD_OUT_SHAPES, help="such as 8x200x300x3"
    )
    parser.add_argument(
        "--torch-compile", action="store_true", help="also time the compiled PyTorch baseline"
    )
    args = parser.parse_args()
    if torch.cuda.is_available():
        torch.set_default_device("cuda")
    print(f"Backend: {keras.config.backend()}. Cells: ms (multiple of the first column).")
    ratios: dict[str, list[float]] = {}
    for shape in args.shapes:
        times_ms = time_shape(shape, args.torch_compile)
        if not ratios:
            print("| Shape | " + " | ".join(times_ms) + " |")
        for name, time_ms in times_ms.items():
            ratios.setdefault(name, []).append(time_ms / times_ms["Ours"])
        cells = (f"{time_ms:.2f} ({ratios[name][-1]:.2f})" for name, time_ms in times_ms.items())
        print(f"| {shape} | " + " | ".join(cells) + " |", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in ratios.values())
    print("| Geometric mean | " + " | ".join(means) + " |")


if __name__ == "__main__":
    main()
