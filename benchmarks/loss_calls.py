"""Inputs for the loss benchmarks, and value-and-gradient calls on the active Keras backend."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

type Call = Callable[[], tuple[Any, Any]]


def make_inputs(shape: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a random target and prediction of a channels-last `shape`, such as `"8x64x64x3"`."""
    sizes, rng = [int(size) for size in shape.split("x")], np.random.default_rng(0)
    return rng.random(sizes, np.float32), rng.random(sizes, np.float32)


def get_data_format() -> str:
    """Return the layout that the backend's users have, which the calls' losses must accept."""
    return "channels_first" if keras.config.backend() == "torch" else "channels_last"


def compute_tensorflow_gradient(loss: Any, target: Any, prediction: Any) -> tuple[Any, Any]:
    """Return the value of `loss` and its gradient for `prediction`."""
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(prediction)
        value = loss(target, prediction)
    return value, tape.gradient(value, prediction)


def _build_tensorflow_call(loss: Any, pair: list[np.ndarray], is_eager: bool) -> Call:
    import tensorflow as tf

    function = functools.partial(compute_tensorflow_gradient, loss)
    return functools.partial(
        function if is_eager else tf.function(function), *map(tf.constant, pair)
    )


def _build_jax_call(loss: Any, pair: list[np.ndarray], is_eager: bool) -> Call:
    import jax

    function, arrays = jax.value_and_grad(loss, argnums=1), jax.device_put(pair)
    function = function if is_eager else jax.jit(function)
    return lambda: jax.block_until_ready(function(*arrays))


def _build_torch_call(loss: Any, pair: list[np.ndarray], is_eager: bool) -> Call:
    import torch
    import torch_loss

    target, prediction = map(torch_loss.to_channels_first, pair)
    prediction.requires_grad_()

    def run_step() -> tuple[torch.Tensor, torch.Tensor]:
        value = loss(target, prediction)
        return torch_loss.synchronize_result(value, torch.autograd.grad(value, prediction)[0])

    return run_step


def build_call(
    loss: Any, y_true: np.ndarray, y_pred: np.ndarray, *, is_eager: bool = False
) -> Call:
    """Return a call under `tf.function` or `jax.jit`, unless `is_eager`. PyTorch's is eager."""
    builders = {
        "tensorflow": _build_tensorflow_call,
        "jax": _build_jax_call,
        "torch": _build_torch_call,
    }
    return builders[keras.config.backend()](loss, [y_true, y_pred], is_eager)
