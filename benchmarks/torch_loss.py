"""The default Wiener loss in PyTorch: the baseline of the benchmarks."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import fft

PREWHITENING, AMPLITUDE_WEIGHT = 1.0, 0.3


def compute_fft_lengths(shape: Sequence[int]) -> list[int]:
    """Return the padded length of each spatial axis of a channels-last `shape`."""
    return [fft.next_fast_len(2 * size - 1, real=True) for size in shape[1:-1]]


def compute_lag_coefficients(shape: Sequence[int]) -> np.ndarray:
    """Return each squared lag's coefficient in the loss, zero lag first: the default W², scaled."""
    lengths = compute_fft_lengths(shape)
    exponent, floor = (-0.3, 0.2) if len(lengths) == 3 else (-0.2, 0.05)
    lags = np.ix_(*(fft.fftfreq(length, 1 / length) / (length // 2) for length in lengths))
    with np.errstate(divide="ignore"):
        profile = 1 - np.exp(-1.5 * np.sqrt(sum(lag**2 for lag in lags)) ** exponent)
    weights = np.interp(profile, [profile.min(), 1], [floor, 1])
    return (4 * PREWHITENING / math.prod(shape) * weights**2).astype(np.float32)


def to_channels_first(values: np.ndarray) -> torch.Tensor:
    """Return a contiguous channels-first tensor on PyTorch's default device."""
    return torch.as_tensor(np.ascontiguousarray(np.moveaxis(values, -1, 1)))


def synchronize_result(value: torch.Tensor, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return the arguments once a GPU has finished computing them."""
    if value.is_cuda:
        torch.cuda.synchronize()
    return value.detach(), gradient


def build_value_and_gradient(
    y_true: np.ndarray, y_pred: np.ndarray, *, is_compiled: bool = False
) -> Callable[[], tuple[torch.Tensor, ...]]:
    """Prepare one call on channels-last arrays. PyTorch gets them channels-first."""
    target, prediction = map(to_channels_first, (y_true, y_pred))
    prediction.requires_grad_()
    lengths, axes = compute_fft_lengths(y_true.shape), tuple(range(2, y_true.ndim))
    weights = torch.as_tensor(compute_lag_coefficients(y_true.shape))

    def compute_loss(target: torch.Tensor, prediction: torch.Tensor) -> torch.Tensor:
        centered = target - target.mean(axes, keepdim=True)
        norm = torch.linalg.vector_norm(centered, dim=axes, keepdim=True).clamp_min(1e-30)
        spectrum = torch.fft.rfftn(centered / norm, lengths)
        power = spectrum.real.square() + spectrum.imag.square()
        inverse = spectrum.conj() * power.add_(PREWHITENING).reciprocal_()
        residual = torch.fft.irfftn(
            inverse * torch.fft.rfftn(prediction - target, lengths), lengths
        )
        value = (weights * residual.square()).sum()
        return value + AMPLITUDE_WEIGHT * torch.nn.functional.mse_loss(prediction, target)

    if is_compiled:
        torch.compiler.reset()  # Otherwise a later shape would exceed the limit on recompilations.
    loss = torch.compile(compute_loss, dynamic=False) if is_compiled else compute_loss

    def run_step() -> tuple[torch.Tensor, ...]:
        value = loss(target, prediction)
        return synchronize_result(value, torch.autograd.grad(value, prediction)[0])

    return run_step
