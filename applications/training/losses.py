"""The losses that an experiment can compare, by their names on the command line."""

import ast
import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_wiener as kw
from keras_wiener import validation
from keras_wiener.backend import get_shape
from keras_wiener.image_quality import compute_ssim
from keras_wiener.spectral import fft
from keras_wiener_applications.errors import UserError


def compute_ssim_loss(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """Return 1 - SSIM per image."""
    return 1 - compute_ssim(y_true, y_pred)


def focal_frequency_loss(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """Jiang et al. (ICCV 2021) with α = 1: the error's spectrum, weighted by its magnitude."""
    error = tf.transpose(y_pred - y_true, [0, 3, 1, 2])
    sizes = get_shape(error)[2:]
    power = fft.compute_power(fft.compute_rfft(error, sizes))
    weights = tf.sqrt(tf.math.divide_no_nan(power, tf.reduce_max(power, [2, 3], keepdims=True)))
    terms = tf.stop_gradient(weights) * power * fft.compute_parseval_weights(sizes, error.dtype)
    return tf.reduce_mean(tf.reduce_sum(terms, [2, 3]), 1) / fft.count_elements(sizes, error.dtype)


_FACTORIES: dict[str, tuple[str, Callable[..., Any]]] = {
    "mse": ("MSE", keras.losses.MeanSquaredError),
    "wiener": ("Wiener", kw.WienerLoss),
    "equation7": (
        "Equation 7",
        functools.partial(kw.WienerLoss, prewhitening=250.0, amplitude_weight=0.0),
    ),
    "l1": ("L1", keras.losses.MeanAbsoluteError),
    "ssim": ("SSIM loss", lambda: compute_ssim_loss),
    "focal_frequency": ("Focal frequency", lambda: focal_frequency_loss),
}


@dataclasses.dataclass(frozen=True)
class LossSpec:
    """A loss in a comparison. `name` is safe in file names; `title` is shown in reports."""

    name: str
    title: str
    loss: Any
    learning_rate: float


def parse_loss(text: str, learning_rate: float, shape: tuple[int, int, int]) -> LossSpec:
    """Parse `NAME` or `NAME:option=value,...`, and validate the loss on images of `shape`."""
    kind, _, option_text = text.partition(":")
    if kind not in _FACTORIES:
        raise UserError(f"unknown loss {kind!r}; choose from {', '.join(_FACTORIES)}")
    options: dict[str, Any] = {}
    for item in filter(None, option_text.split(",")):
        key, _, value = item.partition("=")
        options[key.strip()] = value
        with contextlib.suppress(ValueError, SyntaxError):  # An unquoted word stays a string.
            options[key.strip()] = ast.literal_eval(value)
    title, factory = _FACTORIES[kind]
    try:
        rate = options.pop("learning_rate", learning_rate)
        rate = validation.validate_float("learning_rate", rate, positive=True)
        loss = factory(**options)
        loss(*np.zeros((2, 1, *shape), np.float32))
    except (TypeError, ValueError) as error:
        raise UserError(f"--losses {text}: {error}") from error
    name = re.sub(r"[^\w.+-]+", "-", text)
    return LossSpec(name, f"{title} ({option_text})" if option_text else title, loss, rate)
