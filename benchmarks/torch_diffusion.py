"""The paper's diffusion energy (equation 10) in PyTorch, as the benchmarks' baseline."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import fft

GAMMA, PREWHITENING = 1.0, 0.1


def compute_penalty(length: int) -> np.ndarray:
    return 1 - np.exp(-np.abs(np.arange(length) - length // 2) / 4)


def build_peer(
    references: np.ndarray, chains: np.ndarray, tile_size: int
) -> Callable[[], np.ndarray]:
    """Return a function for the energy's gradient, over precomputed tiles of reference spectra."""
    length = fft.next_fast_len(2 * references.shape[1] - 1, real=True)
    spectra = torch.fft.rfft(torch.as_tensor(references), length)
    gain = 1 / (spectra.abs().square() + PREWHITENING)
    tiles = list(
        zip(
            (spectra.conj() * gain).split(tile_size),
            (PREWHITENING * gain).split(tile_size),
            strict=True,
        )
    )
    weights = torch.tensor(np.fft.ifftshift(compute_penalty(length)) ** 2, dtype=torch.float32)

    def compute_gradient() -> np.ndarray:
        states = torch.tensor(chains, requires_grad=True)
        for response, delta_response in tiles:
            filters = torch.fft.irfft(
                torch.fft.rfft(states, length)[:, None] * response + delta_response, length
            )
            squares = filters.square()
            terms = squares @ weights / squares.sum(-1) + GAMMA * (filters[..., 0] - 1).square()
            (0.5 * terms.sum()).backward()
        return np.asarray(states.grad.cpu())

    return compute_gradient
