"""The adversarial regularizer of Lunz, Öktem and Schönlieb (NeurIPS 2018)."""

import math
from collections.abc import Sequence
from typing import Any, override

import keras
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.backend import Size
from keras_wiener.inverse import linear
from keras_wiener.inverse.regularizers import critics
from keras_wiener.serialization import register_serializable

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@register_serializable
class AdversarialRegularizer(keras.Model):
    """A critic R that learns the distance from an image to the clean ones.

    `compile` it with an optimizer, then call `fit(corrupted, clean)`. The two need not show the
    same scenes. Training minimizes

        E R(clean) - E R(corrupted) + gradient_penalty · E (‖∇R(mixture)‖ - 1)₊²

    over mixtures of the two. The metric `distance` is E R(corrupted) - E R(clean), which
    rises toward the Wasserstein distance; both are reported per square root of an image's size.

    Args:
        critic: Any model from images to one number each. Defaults to `light_critic`. Its input is
            standardized by the first clean batch, so the units of the images do not matter.
        weight: The weight in `reconstruct`. Defaults to None, which uses `noise_factor` · E‖Aᵀe‖
            for noise e of the `noise_level`.
        noise_factor: Unlike `weight`, a tuned value holds at any image size. Defaults to 1.
        gradient_penalty: Relative to the standard deviation of the clean images. Defaults to 1.
        **kwargs: Passed to `keras.Model`.
    """

    def __init__(
        self,
        critic: keras.Model | None = None,
        weight: float | None = None,
        noise_factor: float = 1.0,
        gradient_penalty: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.critic: Any = critic
        self.weight = None if weight is None else validation.validate_float("weight", weight)
        self.noise_factor = validation.validate_float("noise_factor", noise_factor)
        self.gradient_penalty = validation.validate_float("gradient_penalty", gradient_penalty)
        self._trackers = [keras.metrics.Mean(name=name) for name in ("loss", "distance", "slope")]

    @override
    def build(self, shape: tuple[int | None, ...]) -> None:
        if self.critic is None:
            if len(shape) != 4:
                expected = "shape (batch, height, width, channels) for the default critic"
                raise validation.make_argument_error("images", expected, f"shape {shape}")
            self.critic = critics.light_critic(shape[-1] or 1)
        if not self.critic.built:
            self.critic.build(shape)
        # The mean and the standard deviation of the input. The latter is 0 until training starts.
        self.input_moments = self.add_weight(
            (2,), "zeros", "float32", trainable=False, autocast=False, aggregation="mean"
        )

    @override
    def call(self, images: tf.Tensor) -> tf.Tensor:
        """Return R, shaped `(batch,)`."""
        mean, std = self.input_moments[0], self._get_input_std()
        scores = self.critic((tf.cast(images, tf.float32) - mean) / std)
        return std * tf.reshape(tf.cast(scores, tf.float32), tf.shape(images)[:1])

    def gradient(self, images: tf.Tensor) -> tf.Tensor:
        """Return ∇R for a batch of `images`, in their shape."""
        images = tf.convert_to_tensor(images)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            scores = self(images)
        return tape.gradient(scores, images)

    def compute_default_weight(
        self, noise_std: tf.Tensor, image_shape: Sequence[Size]
    ) -> tf.Tensor:
        """Return a multiple of E‖Aᵀe‖, given the standard deviation of Aᵀe.

        At a clean image, a gradient of norm 1 then balances the noise.
        """
        size = tf.cast(math.prod(image_shape[1:]), noise_std.dtype)
        return self.noise_factor * tf.sqrt(size) * noise_std

    @property
    def is_trained(self) -> bool:
        """Whether `fit` has taken a step."""
        with tf.init_scope():
            return self.built and bool(self.input_moments.numpy()[1])

    def _get_input_std(self) -> tf.Tensor:
        return tf.where(self.input_moments[1] > 0, self.input_moments[1], 1)

    @property
    @override
    def metrics(self) -> list[keras.Metric]:
        return list(self._trackers)

    @override
    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        corrupted, clean = self._unpack_batch(data)
        if not self.built:
            self.build(clean.shape)
        replicas = tf.distribute.get_replica_context()
        moments = [tf.reduce_mean(clean), tf.math.reduce_std(clean)]
        batch_moments = replicas.all_reduce("MEAN", tf.stack(moments))
        self.input_moments.assign(
            tf.where(self.input_moments[1] > 0, self.input_moments, batch_moments)
        )
        with tf.GradientTape() as tape:
            loss = self._compute_critic_loss(corrupted, clean) / self._get_input_std()
            loss /= replicas.num_replicas_in_sync
            loss = self.optimizer.scale_loss(loss)
        self.optimizer.apply(
            tape.gradient(loss, self.trainable_weights, unconnected_gradients="zero"),
            self.trainable_weights,
        )
        return self.get_metrics_result()

    @override
    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        self._compute_critic_loss(*self._unpack_batch(data))
        return self.get_metrics_result()

    def _unpack_batch(self, data: Any) -> tuple[tf.Tensor, tf.Tensor]:
        corrupted, clean, weights = keras.utils.unpack_x_y_sample_weight(data)
        if (
            clean is None
            or weights is not None
            or not corrupted.shape.is_compatible_with(clean.shape)
        ):
            expected = "`fit(corrupted, clean)` with images of one shape and no sample weights"
            raise validation.make_argument_error(
                "y", expected, f"shapes {corrupted.shape} and {getattr(clean, 'shape', None)}"
            )
        return tf.cast(corrupted, tf.float32), tf.cast(clean, tf.float32)

    def _compute_critic_loss(self, corrupted: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        fractions = linear.expand_per_sample(self._compute_mixing_fractions(clean), clean)
        mixture = clean + fractions * (corrupted - clean)
        gradient_norms = tf.sqrt(linear.sum_per_sample(tf.square(self.gradient(mixture))) + 1e-12)
        corrupted_scores, clean_scores = tf.split(self(tf.concat([corrupted, clean], 0)), 2)
        distance = tf.reduce_mean(corrupted_scores - clean_scores)
        distance /= critics.compute_sqrt_size(clean)
        excess = tf.reduce_mean(tf.square(tf.nn.relu(gradient_norms - 1)))
        loss = self.gradient_penalty * self._get_input_std() * excess - distance
        for tracker, value in zip(self._trackers, (loss, distance, gradient_norms), strict=True):
            tracker.update_state(value)
        return loss

    def _compute_mixing_fractions(self, batch: tf.Tensor) -> tf.Tensor:
        """Return a low-discrepancy sequence in [0, 1) that restarts and replicas do not change."""
        replicas, rows = tf.distribute.get_replica_context(), tf.shape(batch)[0]
        row = tf.range(rows) + rows * replicas.replica_id_in_sync_group
        step = self.optimizer.iterations if self.optimizer else 0
        sequence = tf.cast(row, tf.float64) * _GOLDEN_RATIO + tf.cast(step, tf.float64) * 2**0.5
        return tf.cast(sequence % 1, tf.float32)

    @override
    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "critic": keras.saving.serialize_keras_object(self.critic),
            "weight": self.weight,
            "noise_factor": self.noise_factor,
            "gradient_penalty": self.gradient_penalty,
        }

    @classmethod
    @override
    def from_config(cls, config: dict[str, Any]) -> AdversarialRegularizer:
        return cls(**{**config, "critic": keras.saving.deserialize_keras_object(config["critic"])})
