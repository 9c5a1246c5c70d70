"""Peak memory of the loss's value and gradient on each backend, beside the PyTorch baseline."""

import os

import loss_calls
import peak_memory
import torch_loss

import keras_wiener as kw

SHAPE = "2x1024x1024x3"


def measure_peak_growth(is_baseline: bool) -> float:
    """Return the peak memory of three calls in MB, excluding the libraries and inputs."""
    pair = loss_calls.make_inputs(SHAPE)
    if is_baseline:
        run_step = torch_loss.build_value_and_gradient(*pair)
    else:
        loss = kw.WienerLoss(data_format=loss_calls.get_data_format())
        run_step = loss_calls.build_call(loss, *pair)
    peak_memory.reset_peak()
    before = peak_memory.read_memory_megabytes("VmRSS")
    for _ in range(3):
        run_step()
    return peak_memory.read_memory_megabytes("VmHWM") - before


def main() -> None:
    for backend in ("tensorflow", "jax", "torch"):
        os.environ["KERAS_BACKEND"] = backend  # The new process imports Keras again.
        megabytes = peak_memory.run_in_new_process(measure_peak_growth, False)
        print(f"WienerLoss() on {backend}: {megabytes:.0f} MB on {SHAPE}")
    megabytes = peak_memory.run_in_new_process(measure_peak_growth, True)
    print(f"PyTorch baseline: {megabytes:.0f} MB on {SHAPE}")


if __name__ == "__main__":
    main()
