"""The paper's energy, Σᵢ ½ ‖T vᵢ‖² / ‖vᵢ‖² + γ/2 (vᵢ[0] - 1)², in two equivalent forms."""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, override

import numpy as np
import tensorflow as tf

from keras_wiener import backend, validation
from keras_wiener.diffusion.energies.base import ReferenceStatistics, attach_gradient
from keras_wiener.diffusion.schedules import Schedule
from keras_wiener.spectral import fft, weightings
from keras_wiener.spectral.lags import Lags
from keras_wiener.spectral.layout import get_last_axes

_MAX_PRODUCT_FORM_LENGTH = 128
_MAX_FORM_ELEMENTS = 2**28
_GPU_TILE_FACTOR = 64


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Equation10:
    """The paper's energy, Σᵢ ½ ‖T vᵢ‖² / ‖vᵢ‖² + γ/2 (vᵢ[0] - 1)², which is its equation 10.

    vᵢ is the zero-padded Wiener filter from reference i to the sample, and T penalizes nonzero
    lags. Channels are averaged. The energy is nearly flat far from the data and sums over all
    references, so its samples are worse than `SoftMinimum`'s.

    Args:
        gamma: γ, for which the paper gives no value. Defaults to 1.
        prewhitening: The absolute λ of the Wiener filters. Defaults to 0.1.
        weighting: A built-in weighting, whose complement is T, or T itself as an array or a
            callable. Defaults to `"laplace"`.
        standardize: Whether to center and scale the references first. Defaults to false, as in
            the paper.
        form: `"products"` (precomputed quadratic forms, for vectors only) or `"fft"`. Defaults to
            `"products"` for vectors of up to 128 entries whose forms fit in 1 GB.

    Raises:
        ValueError: If an argument is invalid.
    """

    gamma: float = 1.0
    prewhitening: float = 0.1
    weighting: weightings.Weighting = "laplace"
    standardize: bool = False
    form: str | None = None

    # The sum is exact only if near-duplicates keep their own terms.
    duplicate_tolerance: ClassVar[float] = 0.0
    clips_samples: ClassVar[bool] = False

    def __post_init__(self) -> None:
        validation.validate_float("gamma", self.gamma)
        validation.validate_float("prewhitening", self.prewhitening, positive=True)
        validation.validate_choice("form", self.form, (None, "products", "fft"))
        object.__setattr__(self, "weighting", weightings.validate_weighting(self.weighting))

    def bind_references(self, references: tf.Tensor) -> _BoundEquation10:
        """Return this energy over `references`, of shape `(count, channels, *spatial)`."""
        count, channels, length, *other_sizes = references.shape
        is_vector = channels == 1 and not other_sizes
        fits = is_vector and count * (length + 1) * (length + 2) // 2 <= _MAX_FORM_ELEMENTS
        if self.form == "products" and not fits:
            raise validation.make_argument_error(
                "form", "'fft', except for vectors whose forms fit in 1 GB", "form='products'"
            )
        is_short = fits and length <= _MAX_PRODUCT_FORM_LENGTH
        use_products = is_short if self.form is None else self.form == "products"
        return (_ProductForm if use_products else _FourierForm)(self, references)


class _BoundEquation10:
    """Sums over tiles of references, so that memory does not grow with their number."""

    batch_size: int
    _tile_size: int

    def __init__(self, config: Equation10, references: tf.Tensor) -> None:
        self._gamma, self._prewhitening = config.gamma, config.prewhitening
        self._reference_count, _, *self._sizes = references.shape
        self._lags = Lags.from_sizes(self._sizes)
        self._penalty = weightings.compute_squared_weights(
            config.weighting, self._lags, tf.float32, rising=True
        )

    def compute_constants(self, statistics: ReferenceStatistics) -> np.ndarray:
        return np.zeros(0, np.float32)

    def make_schedule(
        self, statistics: ReferenceStatistics, steps: int | None, metropolis: bool
    ) -> Schedule:
        if steps is not None:
            raise validation.make_argument_error(
                "steps", "a `schedule` instead, for equation 10", f"{steps=}"
            )
        paper = Schedule.paper("mnist")
        return dataclasses.replace(paper, step_sizes=paper.step_sizes / statistics.total_weight)

    def prepare_weights(
        self, log_weights: tf.Tensor, known: tf.Tensor, mask: tf.Tensor, temperature: tf.Tensor
    ) -> tf.Tensor:
        return self._split_tiles(tf.exp(log_weights) / 2)

    def __call__(
        self, signals: tf.Tensor, temperature: tf.Tensor, weights: tf.Tensor, constants: tf.Tensor
    ) -> tf.Tensor:
        def compute_value_and_gradient(signals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(signals)
                features = self._compute_features(signals)
            detached_features = [tf.stop_gradient(feature) for feature in features]

            def add_tile(tile: tf.Tensor, totals: list[tf.Tensor]) -> tuple[tf.Tensor, list]:
                parts = self._compute_tile_sums(detached_features, tile, weights[tile])
                return tile + 1, [total + part for total, part in zip(totals, parts, strict=True)]

            zeros = [tf.zeros(tf.shape(signals)[:1]), *map(tf.zeros_like, detached_features)]
            _, (value, *feature_gradients) = tf.while_loop(
                lambda tile, _: tile < weights.shape[0],
                add_tile,
                (0, zeros),
                parallel_iterations=backend.get_parallel_iterations(),
            )
            return value, tape.gradient(features, signals, feature_gradients)

        return attach_gradient(compute_value_and_gradient, signals)

    def compute_pairwise_energies(
        self, signals: tf.Tensor, temperature: float, constants: tf.Tensor
    ) -> tf.Tensor:
        features, tile_count = (
            self._compute_features(signals),
            math.ceil(self._reference_count / self._tile_size),
        )
        parts = [self._compute_terms(features, tf.constant(tile)) for tile in range(tile_count)]
        return tf.transpose(tf.concat(parts, 0)[: self._reference_count]) / 2

    def _split_tiles(self, rows: tf.Tensor) -> tf.Tensor:
        padding = [[0, -self._reference_count % self._tile_size]] + [[0, 0]] * (rows.shape.rank - 1)
        return tf.reshape(tf.pad(rows, padding), [-1, self._tile_size, *rows.shape[1:]])

    def _choose_tile_size(self, max_cpu_tile_size: int) -> None:
        max_tile_size = max(max_cpu_tile_size, 1) * (
            _GPU_TILE_FACTOR if backend.is_gpu_available() else 1
        )
        self._tile_size = math.ceil(
            self._reference_count / math.ceil(self._reference_count / max_tile_size)
        )

    def _compute_responses(self, references: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return H and S such that the filter's spectrum is V = H X + S."""
        spectra = fft.compute_raw_rfft(references, self._lags.lengths)
        delta_response = self._prewhitening / (fft.compute_power(spectra) + self._prewhitening)
        return fft.compute_inverse_filter(spectra, self._prewhitening), delta_response

    def _combine_sums(self, penalized: tf.Tensor, energy: tf.Tensor, error: tf.Tensor) -> tf.Tensor:
        """Return twice a reference's term, from ‖T v‖², ‖v‖² and v[0] - 1."""
        return tf.math.divide_no_nan(penalized, energy) + self._gamma * tf.square(error)

    def _compute_features(self, signals: tf.Tensor) -> list[tf.Tensor]:
        """Return the features of `signals` that all references share."""
        raise NotImplementedError

    def _compute_terms(self, features: Sequence[tf.Tensor], tile: tf.Tensor) -> tf.Tensor:
        """Return twice the terms of one tile, `(references, signals)`."""
        raise NotImplementedError

    def _compute_tile_sums(
        self, features: list[tf.Tensor], tile: tf.Tensor, weights: tf.Tensor
    ) -> list[tf.Tensor]:
        """Return one tile's contribution to the energy and to each feature's gradient."""
        with tf.GradientTape() as tape:
            tape.watch(features)
            value = (weights[None] @ self._compute_terms(features, tile))[0]
        return [value, *tape.gradient(value, features)]


class _FourierForm(_BoundEquation10):
    """One inverse FFT per pair, for any shape."""

    batch_size = 8

    def __init__(self, config: Equation10, references: tf.Tensor) -> None:
        super().__init__(config, references)
        pair_elements = references.shape[1] * math.prod(self._lags.lengths)
        self._choose_tile_size(2**19 // (self.batch_size * pair_elements))
        self._references = self._split_tiles(references)

    @override
    def _compute_features(self, signals: tf.Tensor) -> list[tf.Tensor]:
        return [fft.compute_rfft(signals, self._lags.lengths)]

    @override
    def _compute_terms(self, features: Sequence[tf.Tensor], tile: tf.Tensor) -> tf.Tensor:
        response, delta_response = self._compute_responses(self._references[tile][:, None])
        filters = fft.compute_irfft(
            features[0] * response + fft.as_complex(delta_response), self._lags.lengths
        )
        squares, axes = tf.square(filters), get_last_axes(self._lags.rank)
        penalized, energy = (tf.reduce_sum(x, axes) for x in (squares * self._penalty, squares))
        error = filters[(..., *[0] * self._lags.rank)] - 1
        return tf.reduce_mean(self._combine_sums(penalized, energy, error), 2)


class _ProductForm(_BoundEquation10):
    """No FFT per pair. A filter is affine in x, so each of its three sums is a dot product.

    ‖T v‖² is linear in the products of the entries of (x, 1), and by Parseval ‖v‖² is linear in
    (|X|², x, 1).
    """

    batch_size = 64

    def __init__(self, config: Equation10, references: tf.Tensor) -> None:
        super().__init__(config, references)
        self._choose_tile_size(512)
        self._pairs = np.triu_indices(self._sizes[0] + 1)
        by_tile = [self._compute_forms(tile[:, 0]) for tile in self._split_tiles(references)]
        self._forms = [tf.stack(forms) for forms in zip(*by_tile, strict=True)]

    def _compute_forms(self, references: tf.Tensor) -> list[tf.Tensor]:
        (size,), (length,) = self._sizes, self._lags.lengths
        response, delta_response = self._compute_responses(references)
        impulse, offset = (
            fft.compute_raw_irfft(x, [length]) for x in (response, fft.as_complex(delta_response))
        )
        delays = (np.arange(length) - np.arange(size)[:, None]) % length
        # Row j is the contribution of entry j of (x, 1) to the filter.
        rows = tf.concat([tf.gather(impulse, delays, axis=1), offset[:, None]], 1)
        square = tf.matmul(rows * self._penalty, rows, transpose_b=True)
        first, second = self._pairs
        entries = tf.gather(
            tf.reshape(square, [len(rows), -1]), first * (size + 1) + second, axis=1
        )
        mixed = tf.linalg.matvec(rows, offset) * ([2.0] * size + [1.0])
        spectral = fft.compute_power(response) * fft.compute_parseval_weights([length], tf.float32)
        return [
            entries * np.where(first == second, 1, 2).astype(np.float32),
            tf.concat([spectral, mixed], 1),
            rows[:, :, 0] - tf.one_hot(size, size + 1),
        ]

    @override
    def _compute_features(self, signals: tf.Tensor) -> list[tf.Tensor]:
        vectors = signals[:, 0]
        extended = tf.pad(vectors, [[0, 0], [0, 1]], constant_values=1)
        first, second = (tf.one_hot(side, extended.shape[1], axis=0) for side in self._pairs)
        power = fft.compute_power(fft.compute_rfft(vectors, self._lags.lengths))
        products = (extended @ first) * (extended @ second)
        # Transposed so that the large forms are the left operand, which a CPU need not repack.
        return [tf.transpose(x) for x in (products, tf.concat([power, extended], 1), extended)]

    @override
    def _compute_terms(self, features: Sequence[tf.Tensor], tile: tf.Tensor) -> tf.Tensor:
        sums = (forms[tile] @ x for forms, x in zip(self._forms, features, strict=True))
        return self._combine_sums(*sums)
