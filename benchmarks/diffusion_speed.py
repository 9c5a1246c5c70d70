"""Times each energy's gradient against PyTorch's FFTs with autograd, and times sampling runs."""

import argparse
import functools
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy import fft
from timing import time_side_by_side
from torch_diffusion import GAMMA, PREWHITENING, build_peer, compute_penalty

from keras_wiener import diffusion

GRADIENT_CASES = ("20000x31", "20000x51", "2000x31", "5000x100")
SAMPLING_CASES = ("20000x31", "200000x31", "20000x28x28")
CHAIN_COUNT = 32


def make_inputs(case: str) -> tuple[np.ndarray, np.ndarray]:
    count, *shape = map(int, case.split("x"))
    rng = np.random.default_rng(0)
    references, chains = (
        rng.standard_normal((n, *shape), np.float32) for n in (count, CHAIN_COUNT)
    )
    return references, chains


def build_energy(references: np.ndarray) -> diffusion.Equation10:
    weighting = compute_penalty(fft.next_fast_len(2 * references.shape[1] - 1, real=True))
    return diffusion.Equation10(gamma=GAMMA, prewhitening=PREWHITENING, weighting=weighting)


def build_gradient_function(sampler: diffusion.WienerDiffusion) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda states: tf.gradients(sampler.energy(states), states)[0]


def build_gradient_call(
    sampler: diffusion.WienerDiffusion, chains: np.ndarray
) -> Callable[[], np.ndarray]:
    gradient = tf.function(build_gradient_function(sampler), autograph=False)
    concrete, states = gradient.get_concrete_function(chains), tf.constant(chains)
    return lambda: concrete(states).numpy()


def time_gradients(case: str) -> None:
    references, chains = make_inputs(case)
    energy = build_energy(references)
    calls = {
        "equation10": build_gradient_call(
            diffusion.WienerDiffusion(references, energy=energy), chains
        ),
        "default": build_gradient_call(diffusion.WienerDiffusion(references), chains),
    }
    peers = {
        str(tile_size): build_peer(references, chains, tile_size) for tile_size in (128, 512, 2048)
    }
    expected = peers["512"]()
    np.testing.assert_allclose(calls["equation10"](), expected, atol=1e-3 * np.abs(expected).max())
    times = time_side_by_side(calls | peers, rounds=3)
    fastest = min(times[name] for name in peers)
    cells = (f"{times[name]:.1f} | {fastest / times[name]:.1f}" for name in calls)
    print(f"| {case} | {fastest:.0f} | {' | '.join(cells)} |", flush=True)


def time_sampling(case: str) -> None:
    start = time.perf_counter()
    sample = functools.partial(
        diffusion.WienerDiffusion(make_inputs(case)[0]).sample, 64, 0, steps=200
    )
    sample()
    first_end = time.perf_counter()
    sample()
    print(
        f"| {case} | {first_end - start:.1f} | {time.perf_counter() - first_end:.1f} |", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=GRADIENT_CASES, help="REFERENCESxLENGTH")
    cases = parser.parse_args().cases
    if cases == GRADIENT_CASES:
        print("| References | 64 samples of 200 steps with set-up, s | Second call, s |")
        for case in SAMPLING_CASES:
            time_sampling(case)
    print("| References | PyTorch, ms | Equation 10 | Speed-up | Default | Speed-up |")
    for case in cases:
        time_gradients(case)
