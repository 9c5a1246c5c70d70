"""`WienerDiffusion`, which validates a request and runs its chains in batches."""

import functools
import math
import secrets
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_wiener import backend, filters, signal_sets, validation
from keras_wiener.backend import TensorLike
from keras_wiener.batching import split_batches
from keras_wiener.diffusion.chain import ChainParameters, derive_chain_ids, run_chains
from keras_wiener.diffusion.energies import Equation10, SoftMinimum
from keras_wiener.diffusion.energies.base import BoundEnergy, ReferenceStatistics
from keras_wiener.diffusion.references import ReferenceSet
from keras_wiener.diffusion.schedules import Schedule
from keras_wiener.errors import DivergenceError
from keras_wiener.spectral.layout import resolve_data_format

# A state has diverged if it exceeds the scale of the references and the noise by this factor.
_DIVERGENCE_FACTOR = 100.0
_FILTER_PREWHITENING = 0.1


class WienerDiffusion:
    """Draws new signals that resemble `references`, by Langevin steps on a Wiener-filter energy.

    Args:
        references: Finite real values of shape `(n, length)`, `(n, height, width)` or
            `(n, *spatial, channels)`. Duplicates, and near-duplicates under `SoftMinimum`, count as
            one reference with their summed weight.
        energy: Defaults to `SoftMinimum()`, which takes its scales from the references.
            `Equation10()` is the paper's energy.
        rank: The number of spatial axes. Defaults to inference from the shape; set it for volumes
            and for more than 4 channels.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to
            `keras.config.image_data_format()`.
        jit_compile: Whether XLA compiles the chains. Defaults to true on a GPU only.

    Raises:
        ValueError: If `references` is empty, not finite or of an unsupported shape, or another
            argument is invalid.
    """

    def __init__(
        self,
        references: TensorLike,
        *,
        energy: SoftMinimum | Equation10 | None = None,
        rank: int | None = None,
        data_format: str | None = None,
        jit_compile: bool | None = None,
    ) -> None:
        self._energy_config = SoftMinimum() if energy is None else energy
        if not isinstance(self._energy_config, SoftMinimum | Equation10):
            raise validation.make_argument_error(
                "energy", "a `SoftMinimum` or an `Equation10`", f"{energy=}"
            )
        self._references = ReferenceSet(
            references,
            standardize=self._energy_config.standardize,
            duplicate_tolerance=self._energy_config.duplicate_tolerance,
            rank=rank,
            data_format=resolve_data_format(data_format),
        )
        self._energy = self._energy_config.bind_references(self._references.planes)
        self._is_bound_for_gpu = backend.is_gpu_available()
        self._default_weighting = self._references.apply_weights(None)
        self._run_chains = backend.cache_traces(
            functools.partial(run_chains, self._references, self._energy),
            dynamic_axes="none",
            jit_compile=self._is_bound_for_gpu if jit_compile is None else jit_compile,
        )

    def sample(
        self,
        count: int,
        seed: int | None = None,
        *,
        weights: TensorLike | None = None,
        known: TensorLike | None = None,
        mask: TensorLike | None = None,
        steps: int | None = None,
        schedule: Schedule | None = None,
        metropolis: bool = False,
    ) -> tf.Tensor:
        """Draw samples.

        Args:
            count: The number of samples. Sample i depends on `seed` and i, not on `count`.
            seed: An integer >= 0. Defaults to a new random seed for each call.
            weights: One boolean or weight >= 0 per reference. Defaults to equal weights.
            known: Values to complete, with the shape of one reference or with one row per sample.
                Defaults to none.
            mask: True where `known` applies. Defaults to the entries of `known` that are not NaN.
            steps: The length of `SoftMinimum`'s default schedule. Defaults to 100.
            schedule: Replaces the energy's default schedule, and excludes `steps`. It is in
                standardized units if the energy standardizes the references.
            metropolis: Whether to apply a Metropolis test to each noisy step. The noise variance
                then follows from the step size, and a sample may depend on `count`. Defaults to
                false.

        Returns:
            A tensor of shape `(count, *references.shape[1:])`: float64 for float64 references,
            otherwise float32.

        Raises:
            ValueError: If an argument is invalid.
            DivergenceError: If a chain diverges.
        """
        return self.trajectory(
            count,
            seed,
            frames=1,
            weights=weights,
            known=known,
            mask=mask,
            steps=steps,
            schedule=schedule,
            metropolis=metropolis,
        )[0]

    def trajectory(
        self,
        count: int,
        seed: int | None = None,
        *,
        frames: int = 11,
        weights: TensorLike | None = None,
        known: TensorLike | None = None,
        mask: TensorLike | None = None,
        steps: int | None = None,
        schedule: Schedule | None = None,
        metropolis: bool = False,
    ) -> tf.Tensor:
        """Return evenly spaced states of the chains, from the initial noise to the samples.

        Args:
            count: The number of chains.
            seed: As in `sample`.
            frames: The number of states per chain; 1 keeps only the last. Defaults to 11.
            weights: As in `sample`.
            known: As in `sample`.
            mask: As in `sample`.
            steps: As in `sample`.
            schedule: As in `sample`.
            metropolis: As in `sample`.

        Returns:
            A tensor of shape `(frames, count, *references.shape[1:])`.

        Raises:
            ValueError: If an argument is invalid.
            DivergenceError: If a chain diverges.
        """
        count = validation.validate_int("count", count, minimum=0)
        frames = validation.validate_int("frames", frames)
        parameters, max_magnitude = self._prepare_chains(
            self._energy, weights, steps, schedule, metropolis, frames
        )
        known, mask = self._validate_known(known, mask, count)
        seed_tensor = tf.constant(_resolve_seed(seed), tf.int64)
        references, batch_size = self._references, self._energy.batch_size
        results = np.empty((frames, count, *references.shape), references.dtype.as_numpy_dtype)
        for indices in split_batches(np.arange(count, dtype=np.int32), batch_size):
            # The last batch is padded, because a matrix product's rounding depends on its shape.
            padded_indices = indices[0] + np.arange(batch_size, dtype=np.int32)
            input_rows = np.minimum(padded_indices, count - 1)
            states = self._run_chains(
                parameters,
                derive_chain_ids(seed_tensor, padded_indices),
                references.normalize_signals(known[input_rows]),
                mask[input_rows],
                metropolis=bool(metropolis),
            )[:, : len(indices)]
            if not np.all((np.abs(states) <= max_magnitude) | mask[indices]):
                raise DivergenceError(_format_divergence_message(parameters))
            signals = references.restore_units(states).numpy()
            signals[-1] = self._clip_samples(signals[-1])
            results[:, indices] = np.where(mask[indices], known[indices], signals)
        return tf.constant(results)

    def seeded(
        self,
        *,
        weights: TensorLike | None = None,
        steps: int | None = None,
        schedule: Schedule | None = None,
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """Return a sampling function that can be traced into a graph.

        Args:
            weights: As in `sample`.
            steps: As in `sample`.
            schedule: As in `sample`.

        Returns:
            A function from a vector of integer seeds to a batch of samples, in which row i is the
            result of `sample(1, seeds[i])`. It fails an assertion if a chain diverges.

        Raises:
            ValueError: If an argument is invalid.
        """
        references, energy = self._references, self._energy
        if self._is_bound_for_gpu and not backend.is_gpu_available():
            # An export must hold the CPU's tile sizes, and constants with the CPU's rounding.
            with tf.init_scope(), tf.device("CPU"):
                energy = self._energy_config.bind_references(references.planes)
        parameters, max_magnitude = self._prepare_chains(energy, weights, steps, schedule)
        batch_size, message = energy.batch_size, _format_divergence_message(parameters)

        def run_batch(chain_ids: tf.Tensor) -> tf.Tensor:
            shape = [batch_size, *references.shape]
            known, mask = tf.zeros(shape), tf.zeros(shape, tf.bool)
            return run_chains(references, energy, parameters, chain_ids, known, mask)[0]

        def sample_from_seeds(seeds: tf.Tensor) -> tf.Tensor:
            count = tf.shape(seeds)[0]
            chain_ids = tf.pad(derive_chain_ids(seeds, 0), [[0, -count % batch_size]])
            batches = tf.map_fn(
                run_batch,
                tf.reshape(chain_ids, [-1, batch_size]),
                fn_output_signature=tf.float32,
                parallel_iterations=1,
            )
            states = tf.reshape(batches, [-1, *references.shape])[:count]
            states = backend.assert_all(abs(states) <= max_magnitude, message, states)
            return tf.cast(self._clip_samples(references.restore_units(states)), references.dtype)

        return sample_from_seeds

    def energy(self, signals: TensorLike, weights: TensorLike | None = None) -> tf.Tensor:
        """Compute the energy at the final temperature of the default schedule.

        Args:
            signals: A batch of signals with the shape of the references.
            weights: As in `sample`.

        Returns:
            A float32 tensor of shape `(batch,)`, differentiable once with respect to `signals`.

        Raises:
            ValueError: If `signals` has the wrong shape or `weights` is invalid.
        """
        log_weights, statistics = self._resolve_weights(weights)
        planes = self._prepare_signals(signals)
        temperature = tf.constant(self._compute_final_temperature(statistics))
        empty_mask = tf.zeros_like(self._references.planes[:1])
        prepared_weights = self._energy.prepare_weights(
            tf.constant(log_weights), empty_mask, empty_mask, temperature
        )
        constants = tf.constant(self._energy.compute_constants(statistics))
        return self._energy(planes, temperature, prepared_weights, constants)

    def closest(self, signals: TensorLike, count: int = 30) -> tuple[tf.Tensor, tf.Tensor]:
        """Find the references of lowest energy for each signal, and their Wiener filters to it.

        Args:
            signals: A batch of signals with the shape of the references.
            count: The number of references per signal, limited to the number of distinct ones.
                Defaults to 30.

        Returns:
            Indices of shape `(batch, count)`, and filters of shape
            `(batch, count, *lags, channels)` with zero lag at `size // 2`. A group of duplicates
            appears once, under its first index.

        Raises:
            ValueError: If `signals` is empty, not finite or of the wrong shape, or `count` < 1.
        """
        signals = signal_sets.validate_signals("signals", signals, min_count=1)
        planes = self._prepare_signals(signals)
        count = min(validation.validate_int("count", count), len(self._references.planes))
        _, statistics = self._default_weighting
        constants = tf.constant(self._energy.compute_constants(statistics))
        temperature = self._compute_final_temperature(statistics)
        energies = (
            self._energy.compute_pairwise_energies(batch, temperature, constants)
            for batch in split_batches(planes, self._energy.batch_size)
        )
        indices = tf.concat([tf.math.top_k(-batch, count).indices for batch in energies], 0)
        neighbors = tf.gather(self._references.planes, tf.reshape(indices, [-1]))
        channels_last = [0, *range(2, planes.shape.rank), 1]
        wiener_filters = filters.wiener_filter(
            tf.transpose(neighbors, channels_last),
            tf.transpose(tf.repeat(planes, count, 0), channels_last),
            relative_prewhitening=_FILTER_PREWHITENING,
            rank=planes.shape.rank - 2,
            data_format="channels_last",
        )
        return (
            tf.gather(self._references.first_indices, indices),
            tf.reshape(wiener_filters, [-1, count, *wiener_filters.shape[1:]]),
        )

    def _prepare_chains(
        self,
        energy: BoundEnergy,
        weights: TensorLike | None,
        steps: int | None,
        schedule: Schedule | None,
        metropolis: bool = False,
        frames: int = 1,
    ) -> tuple[ChainParameters, float]:
        """Return the chains' parameters, and the magnitude above which a state has diverged."""
        log_weights, statistics = self._resolve_weights(weights)
        if schedule is None:
            schedule = energy.make_schedule(statistics, steps, metropolis)
        elif steps is not None or not isinstance(schedule, Schedule):
            raise validation.make_argument_error(
                "schedule", "a `Schedule`, and no `steps`", f"{schedule=}"
            )
        initial_std = schedule.start_deviation
        if initial_std is None:
            initial_std = statistics.rms_norm / math.sqrt(math.prod(self._references.shape))
        parameters = ChainParameters(
            step_sizes=tf.constant(schedule.step_sizes, tf.float32),
            variances=tf.constant(schedule.variances, tf.float32),
            temperatures=tf.constant(schedule.temperatures, tf.float32),
            initial_std=tf.constant(initial_std, tf.float32),
            frame_steps=tf.constant(np.linspace(len(schedule), 0, frames)[::-1].round(), tf.int32),
            noisy_step_count=tf.constant(len(np.trim_zeros(schedule.variances, "b"))),
            log_weights=tf.constant(log_weights),
            energy_constants=tf.constant(energy.compute_constants(statistics)),
        )
        scale = statistics.rms_norm + initial_std + math.sqrt(schedule.variances.sum())
        return parameters, _DIVERGENCE_FACTOR * scale

    def _clip_samples(self, samples: TensorLike) -> TensorLike:
        if not self._energy_config.clips_samples:
            return samples
        return tf.clip_by_value(samples, self._references.minimum, self._references.maximum)

    def _resolve_weights(
        self, weights: TensorLike | None
    ) -> tuple[np.ndarray, ReferenceStatistics]:
        if weights is None:
            return self._default_weighting
        return self._references.apply_weights(weights)

    def _compute_final_temperature(self, statistics: ReferenceStatistics) -> float:
        return float(self._energy.make_schedule(statistics, None, False).temperatures[-1])

    def _prepare_signals(self, signals: TensorLike) -> tf.Tensor:
        tensor, shape = tf.convert_to_tensor(signals), self._references.shape
        if tensor.shape[1:] != shape:
            raise validation.make_argument_error(
                "signals", f"a batch of shape {shape}", f"shape {tensor.shape}"
            )
        return self._references.to_planes(self._references.normalize_signals(tensor))

    def _validate_known(
        self, known: TensorLike | None, mask: TensorLike | None, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return finite values and a boolean mask, each with one row per sample."""
        shape = self._references.shape
        batch_shape = (count, *shape)
        if known is None and mask is not None:
            raise validation.make_argument_error(
                "known", "the values that `mask` selects", "known=None"
            )
        known = np.full(shape, np.nan) if known is None else np.asarray(known, np.float64)
        mask = ~np.isnan(known) if mask is None else np.asarray(mask)
        for name, array in (("known", known), ("mask", mask)):
            if array.shape not in (shape, (1, *shape), batch_shape):
                expected = f"shape {shape} or {batch_shape}"
                raise validation.make_argument_error(name, expected, f"shape {array.shape}")
        if not np.isin(mask, (0, 1)).all():
            raise validation.make_argument_error("mask", "True or False", "other values")
        known = np.where(mask, known, self._references.minimum)
        if not np.isfinite(known).all():
            raise validation.make_argument_error(
                "known", "finite values where `mask` is true", "NaN or infinity"
            )
        return np.broadcast_to(known, batch_shape), np.broadcast_to(mask.astype(bool), batch_shape)


def _resolve_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(63)
    return validation.validate_int("seed", seed, minimum=0) % 2**63


def _format_divergence_message(parameters: ChainParameters) -> str:
    return (
        "The chain diverged. Lower the schedule's `step_sizes` (maximum "
        f"{np.max(parameters.step_sizes):.3g}), or check that `known` is in the references' units."
    )
