"""Runs one batch of Markov chains from start to end in a single graph."""

from typing import NamedTuple

import tensorflow as tf

from keras_wiener.diffusion import counter_rng
from keras_wiener.diffusion.energies.base import BoundEnergy
from keras_wiener.diffusion.kernels import LangevinKernel, LangevinResults, MetropolisKernel
from keras_wiener.diffusion.references import ReferenceSet

type _LoopState = tuple[tf.Tensor, tf.Tensor]


class ChainParameters(NamedTuple):
    """The parameters that all chains of one call share.

    Attributes:
        step_sizes: α for each step.
        variances: β for each step.
        temperatures: τ for each step.
        initial_std: The standard deviation of the initial states.
        frame_steps: The ascending step counts at which the states are recorded.
        noisy_step_count: The number of steps up to the last one that adds noise. Only these are
            Metropolis-adjusted.
        log_weights: The log weight of each distinct reference.
        energy_constants: The result of `BoundEnergy.compute_constants`.
    """

    step_sizes: tf.Tensor
    variances: tf.Tensor
    temperatures: tf.Tensor
    initial_std: tf.Tensor
    frame_steps: tf.Tensor
    noisy_step_count: tf.Tensor
    log_weights: tf.Tensor
    energy_constants: tf.Tensor


def derive_chain_ids(seeds: tf.Tensor | int, sample_indices: tf.Tensor | int) -> tf.Tensor:
    """Return the int64 that determines a chain's noise, for each seed and sample index."""
    return tf.bitcast(counter_rng.derive_root_keys(seeds, sample_indices), tf.int64)


def run_chains(
    references: ReferenceSet,
    energy: BoundEnergy,
    parameters: ChainParameters,
    chain_ids: tf.Tensor,
    known: tf.Tensor,
    mask: tf.Tensor,
    *,
    metropolis: bool = False,
) -> tf.Tensor:
    """Return the recorded states, of shape `(frames, chains, *references.shape)`.

    `known` is normalized like the states, and replaces them wherever `mask` is true.
    """
    to_planes, zero_seed = references.to_planes, tf.zeros([2], tf.int32)
    step_sizes, temperatures = parameters.step_sizes, parameters.temperatures
    weights = energy.prepare_weights(
        parameters.log_weights,
        to_planes(known),
        to_planes(tf.cast(mask, tf.float32)),
        temperatures[-1],
    )

    def compute_energy(state: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        planes = to_planes(tf.where(mask, known, state))
        return energy(planes, temperature, weights, parameters.energy_constants)

    langevin_kernel = LangevinKernel(compute_energy, step_sizes, parameters.variances, temperatures)
    metropolis_kernel = MetropolisKernel(compute_energy, step_sizes, temperatures)

    def take_langevin_step(step: tf.Tensor, state: tf.Tensor) -> _LoopState:
        results = LangevinResults(step, chain_ids)
        return step + 1, langevin_kernel.one_step(state, results, zero_seed)[0]

    def take_metropolis_step(step: tf.Tensor, state: tf.Tensor) -> _LoopState:
        results = metropolis_kernel.bootstrap_results(state)._replace(step=step)
        seed = tf.bitcast(chain_ids[0], tf.int32)
        next_state, _ = metropolis_kernel.one_step(state, results, seed)
        return step + 1, tf.ensure_shape(next_state, state.shape)

    def advance_to_frame(loop_state: _LoopState, frame_step: tf.Tensor) -> _LoopState:
        if metropolis:
            end = tf.minimum(frame_step, parameters.noisy_step_count)
            loop_state = tf.while_loop(lambda step, _: step < end, take_metropolis_step, loop_state)
        # Parallel iterations would precompute the gains of later steps and multiply peak memory.
        step, state = tf.while_loop(
            lambda step, _: step < frame_step, take_langevin_step, loop_state, parallel_iterations=1
        )
        return step, state

    # The initial state uses the noise of step -1.
    keys = counter_rng.derive_root_keys(0, 0, chain_ids, -1)
    initial_state = parameters.initial_std * counter_rng.sample_normal(keys, known)
    _, states = tf.scan(advance_to_frame, parameters.frame_steps, (tf.constant(0), initial_state))
    return tf.where(mask, known, states)
