"""Value and gradient for one gray image, against MSE, by size (the paper's section 5)."""

import functools

import keras
import loss_calls
from timing import time_side_by_side

import keras_wiener as kw


def main() -> None:
    make_loss = functools.partial(kw.WienerLoss, data_format=loss_calls.get_data_format())
    losses = {
        "MSE": keras.losses.MeanSquaredError(),
        "Default": make_loss(),
        "Uniform W": make_loss(weighting="uniform"),
        "`scale=1`": make_loss(scale=1),
        "`window=32`": make_loss(window=32),
    }
    print("| Size | " + " | ".join(losses) + " |\n" + "| --- " * (len(losses) + 1) + "|")
    for size in (32, 64, 128, 256, 512, 1024):
        pair = loss_calls.make_inputs(f"1x{size}x{size}x1")
        calls = {name: loss_calls.build_call(loss, *pair) for name, loss in losses.items()}
        times = time_side_by_side(calls, rounds=3, seconds=0.05).values()
        print(f"| {size}² | " + " | ".join(f"{milliseconds:.2f}" for milliseconds in times) + " |")


if __name__ == "__main__":
    main()
