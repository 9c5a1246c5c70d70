"""The devices and workers of distributed training. Only the chief worker scores and writes."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_wiener_applications.errors import UserError

type _Task = tuple[str, int]


def _parse_tf_config() -> tuple[list[_Task], _Task]:
    """Return the (job, index) of each task in `TF_CONFIG`, chief first, and of this process."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs, task = config.get("cluster", {}), config.get("task", {})
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        current_task = task.get("type", ""), int(task.get("index", 0))
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"TF_CONFIG is not a valid cluster description: {error}") from error
    if jobs and current_task not in tasks:
        raise UserError(f"TF_CONFIG's task {current_task} is not a chief or worker of its cluster")
    return tasks, current_task


def _is_multi_worker() -> bool:
    tasks, _ = _parse_tf_config()
    return len(tasks) > 1


def is_chief() -> bool:
    """Return whether this process is the first task of the cluster, or runs without one."""
    tasks, current_task = _parse_tf_config()
    return not tasks or current_task == tasks[0]


@functools.cache
def get_strategy() -> Any:
    """Return the strategy for the workers of `TF_CONFIG`, or else for all local devices.

    The first call must precede the creation of any tensor.
    """
    import tensorflow as tf

    if _is_multi_worker():
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


def count_replicas() -> int:
    """Return the number of devices that train, over all workers."""
    return int(get_strategy().num_replicas_in_sync)


def broadcast_from_chief(values: Sequence[Any]) -> list[np.ndarray]:
    """Return the chief's `values` on every worker, so that workers need no shared file system."""
    import tensorflow as tf

    arrays = [np.asarray(value) for value in values]
    if not _is_multi_worker():
        return arrays
    flattened = np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
    per_replica = get_strategy().experimental_distribute_values_from_function(
        lambda replica: tf.constant(flattened * (replica.replica_id_in_sync_group == 0))
    )
    offsets = np.cumsum([array.size for array in arrays])[:-1]
    segments = np.split(get_strategy().reduce("SUM", per_replica, None), offsets)
    return [
        segment.reshape(array.shape).astype(array.dtype)
        for segment, array in zip(segments, arrays, strict=True)
    ]


def validate_same_plan(plan: object) -> None:
    """Raise a `UserError` on every worker if any worker's `plan` differs from the chief's."""
    import tensorflow as tf

    if not _is_multi_worker():
        return
    digest = np.frombuffer(hashlib.sha256(repr(plan).encode()).digest(), np.uint8)
    mismatch = float((broadcast_from_chief([digest])[0] != digest).any())
    mismatches = get_strategy().experimental_distribute_values_from_function(
        lambda _: tf.constant(mismatch)
    )
    if get_strategy().reduce("SUM", mismatches, None):
        raise UserError("the workers have different data or settings")
