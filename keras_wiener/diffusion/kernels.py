"""The Langevin step and its Metropolis-adjusted form, as scheduled TFP transition kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple, override

import tensorflow as tf
import tensorflow_probability as tfp

from keras_wiener.backend import TensorLike
from keras_wiener.diffusion import counter_rng

type EnergyFunction = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class LangevinResults(NamedTuple):
    """The number of steps taken, and the ID that determines each chain's noise."""

    step: tf.Tensor
    chain_ids: tf.Tensor


class MetropolisResults(NamedTuple):
    """The number of steps taken, and whether each chain accepted its last proposal."""

    step: tf.Tensor
    is_accepted: tf.Tensor


class _ScheduledKernel(tfp.mcmc.TransitionKernel):
    def __init__(self, **parameters: Any) -> None:
        self._parameters = parameters

    @property
    def parameters(self) -> dict[str, Any]:
        return self._parameters

    def _get_scheduled_value(self, name: str, step: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """Return parameter `name` at `step`, or its last value if `step` is past the end."""
        values = tf.reshape(tf.convert_to_tensor(self._parameters[name], dtype_hint=dtype), [-1])
        return tf.cast(tf.gather(values, tf.minimum(step, tf.size(values) - 1)), dtype)

    def _compute_energy(self, state: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        temperature = self._get_scheduled_value("temperatures", step, state.dtype)
        return self._parameters["energy"](state, temperature)


class LangevinKernel(_ScheduledKernel):
    """The Langevin step x ← x - α/2 ∇E(x) + z, with z ~ N(0, β): the paper's equation 9.

    States have shape `(chains, ...)`. A chain's noise depends on the seed, the step and its row
    index, and not on the other chains or on XLA. With β = α and small steps, the chains converge
    to the density exp(-E).

    Args:
        energy: Takes the states and the step's temperature, and returns one value per chain.
        step_sizes: α, as a scalar or one value per step. The last value repeats indefinitely.
        variances: β, as a scalar or one value per step.
        temperatures: τ, as a scalar or one value per step. Defaults to 1.
    """

    def __init__(
        self,
        energy: EnergyFunction,
        step_sizes: TensorLike,
        variances: TensorLike,
        temperatures: TensorLike = 1.0,
    ) -> None:
        super().__init__(
            energy=energy, step_sizes=step_sizes, variances=variances, temperatures=temperatures
        )

    @property
    def is_calibrated(self) -> bool:
        return False

    @override
    def bootstrap_results(self, init_state: tf.Tensor) -> LangevinResults:
        return LangevinResults(tf.constant(0), tf.range(tf.shape(init_state)[0]))

    @override
    def one_step(
        self, current_state: tf.Tensor, previous_kernel_results: LangevinResults, seed: Any = None
    ) -> tuple[tf.Tensor, LangevinResults]:
        state, (step, chain_ids) = tf.convert_to_tensor(current_state), previous_kernel_results
        _, gradient = tfp.math.value_and_gradient(lambda x: self._compute_energy(x, step), state)
        step_size = self._get_scheduled_value("step_sizes", step, state.dtype)
        variance = self._get_scheduled_value("variances", step, state.dtype)
        seed = tfp.random.sanitize_seed(seed)
        keys = counter_rng.derive_root_keys(seed[0], seed[1], chain_ids, step)
        noise = counter_rng.sample_normal(keys, state)
        next_state = state - step_size / 2 * gradient + tf.sqrt(variance) * noise
        return next_state, LangevinResults(step + 1, chain_ids)


class MetropolisKernel(_ScheduledKernel):
    """TFP's Metropolis-adjusted Langevin step toward exp(-E / τ), with scheduled α and τ.

    The proposal is `LangevinKernel`'s step with β = α τ. TFP draws one batch of noise per step, so
    a chain's path depends on the number of chains.

    Args:
        energy: Takes the states and the step's temperature, and returns one value per chain.
        step_sizes: α, as a scalar or one value per step. The last value repeats indefinitely.
        temperatures: τ, as a scalar or one value per step. Defaults to 1.
    """

    def __init__(
        self, energy: EnergyFunction, step_sizes: TensorLike, temperatures: TensorLike = 1.0
    ) -> None:
        super().__init__(energy=energy, step_sizes=step_sizes, temperatures=temperatures)

    @property
    def is_calibrated(self) -> bool:
        return True

    @override
    def bootstrap_results(self, init_state: tf.Tensor) -> MetropolisResults:
        return MetropolisResults(tf.constant(0), tf.ones(tf.shape(init_state)[:1], tf.bool))

    @override
    def one_step(
        self, current_state: tf.Tensor, previous_kernel_results: MetropolisResults, seed: Any = None
    ) -> tuple[tf.Tensor, MetropolisResults]:
        state, step = tf.convert_to_tensor(current_state), previous_kernel_results.step
        step_size = self._get_scheduled_value("step_sizes", step, state.dtype)
        temperature = self._get_scheduled_value("temperatures", step, state.dtype)
        kernel = tfp.mcmc.MetropolisAdjustedLangevinAlgorithm(
            lambda x: -self._compute_energy(x, step) / temperature, step_size * temperature
        )
        # The target changes with the step, so the last step's density and gradient are stale.
        seed = tfp.random.sanitize_seed(seed) + tf.stack([0, step])
        next_state, results = kernel.one_step(state, kernel.bootstrap_results(state), seed=seed)
        return next_state, MetropolisResults(step + 1, results.is_accepted)
