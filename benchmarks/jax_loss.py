"""The default Wiener loss and its gradient, written by hand in JAX: the second baseline."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from torch_loss import AMPLITUDE_WEIGHT, PREWHITENING, compute_fft_lengths, compute_lag_coefficients

# Padded elements per tile on a CPU, where smaller and larger tiles are slower.
TILE_ELEMENTS = 2**19


def build_value_and_gradient(
    y_true: np.ndarray, y_pred: np.ndarray
) -> Callable[[], tuple[jax.Array, jax.Array]]:
    """Prepare one call on channels-last arrays: five FFTs per plane, under `jax.lax.map`."""
    sizes, lengths = y_true.shape[1:-1], compute_fft_lengths(y_true.shape)
    plane_count = y_true.shape[0] * y_true.shape[-1]
    is_tiled = jax.default_backend() == "cpu"
    tile_rows = max(TILE_ELEMENTS // math.prod(lengths), 1) if is_tiled else plane_count
    weights = jnp.asarray(2 * compute_lag_coefficients(y_true.shape))

    def compute_plane_gradient(planes: list[jax.Array]) -> jax.Array:
        error, target = planes
        centered = target - target.mean()
        norm = jnp.maximum(jnp.sqrt(jnp.square(centered).sum()), 1e-30)
        spectrum = jnp.fft.rfftn(centered / norm, lengths)
        response = spectrum * (1 / (spectrum.real**2 + spectrum.imag**2 + PREWHITENING))
        residual = jnp.fft.irfftn(response.conj() * jnp.fft.rfftn(error, lengths), lengths)
        gradient = jnp.fft.irfftn(response * jnp.fft.rfftn(weights * residual), lengths)
        return gradient[tuple(map(slice, sizes))] + 2 * AMPLITUDE_WEIGHT / y_true.size * error

    @jax.jit
    def run_step(target: jax.Array, prediction: jax.Array) -> tuple[jax.Array, jax.Array]:
        stacks = [jnp.moveaxis(y, -1, 1).reshape(-1, *sizes) for y in (prediction - target, target)]
        gradient = jax.lax.map(compute_plane_gradient, stacks, batch_size=tile_rows)
        value = 0.5 * jnp.vdot(stacks[0], gradient, precision="highest")
        return value, jnp.moveaxis(gradient.reshape(len(target), -1, *sizes), 1, -1)

    arrays = jax.device_put([y_true, y_pred])
    return lambda: jax.block_until_ready(run_step(*arrays))
