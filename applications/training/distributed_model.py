"""Training and evaluation steps of one model, on any number of devices and workers.

Keras's `fit` fails under `MultiWorkerMirroredStrategy`, so this calls `train_step` directly.
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import backend
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.training import cluster


class DistributedModel:
    """A replicated model for training, and a local copy for evaluation and saving.

    Args:
        build_compiled_model: Returns a new, compiled model whose optimizer is built.
    """

    def __init__(self, build_compiled_model: Callable[[], keras.Model]) -> None:
        self._local = self._replicated = build_compiled_model()
        if cluster.count_replicas() > 1:
            with cluster.get_strategy().scope():
                self._replicated = build_compiled_model()
        self._is_local_stale = False
        use_xla = backend.is_gpu_available() and cluster.count_replicas() == 1
        self._traced_train = backend.cache_traces(
            self._train_batch, dynamic_axes="none", jit_compile=use_xla
        )
        self._traced_evaluate = backend.cache_traces(self._evaluate_batch, jit_compile=use_xla)

    def get_local_model(self) -> keras.Model:
        """Return an up-to-date, unreplicated model, which the chief can use on its own."""
        if self._is_local_stale:
            _set_state(self._local, _get_state(self._replicated))
            self._is_local_stale = False
        return self._local

    def broadcast_state(self) -> None:
        """Copy the chief's local weights and optimizer state to every replica."""
        if self._replicated is not self._local:
            _set_state(self._replicated, cluster.broadcast_from_chief(_get_state(self._local)))

    def train_batches(self, batches: tf.data.Dataset, on_step: Callable[[], object]) -> float:
        """Take one step per batch, sharded over the replicas, and return the mean loss."""
        batch_size = batches.element_spec[0].shape[0]
        if batch_size % cluster.count_replicas():
            raise UserError(
                f"a batch of {batch_size} is not divisible among {cluster.count_replicas()} "
                "devices; change --batch-size"
            )
        self._replicated.reset_metrics()
        for batch in batches:
            mean_loss = self._traced_train(*batch)
            on_step()
        self._is_local_stale = self._replicated is not self._local
        return float(mean_loss)

    def evaluate_batches(self, batches: tf.data.Dataset) -> tuple[float, float]:
        """Return the mean loss and the mean squared error."""
        self.get_local_model()
        results = [(len(batch[0]), self._traced_evaluate(*batch)) for batch in batches]
        batch_sizes, values = zip(*results, strict=True)
        loss, mse = np.average(values, axis=0, weights=batch_sizes).tolist()
        return loss, mse

    def _train_batch(self, *batch: tf.Tensor) -> tf.Tensor:
        def train_shard(*global_batch: tf.Tensor) -> tf.Tensor:
            replica_id = tf.distribute.get_replica_context().replica_id_in_sync_group
            shard = tuple(
                tf.stack(tf.split(tensor, cluster.count_replicas()))[replica_id]
                for tensor in global_batch
            )
            return self._replicated.train_step(shard)["loss"]

        strategy = cluster.get_strategy()
        losses = strategy.run(tf.autograph.experimental.do_not_convert(train_shard), batch)
        return strategy.reduce("MEAN", losses, None)

    def _evaluate_batch(self, inputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        outputs = self._local(inputs)
        loss = tf.reduce_mean(keras.losses.get(self._local.loss)(targets, outputs))
        return tf.stack([loss, tf.reduce_mean(tf.square(outputs - targets))])


def _list_variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables]


def _get_state(model: keras.Model) -> list[np.ndarray]:
    return [variable.numpy() for variable in _list_variables(model)]


def _set_state(model: keras.Model, values: list[np.ndarray]) -> None:
    for variable, value in zip(_list_variables(model), values, strict=True):
        variable.assign(value)
