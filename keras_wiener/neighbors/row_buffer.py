"""Builds a large constant tensor from batches."""

import numpy as np
import tensorflow as tf


class RowBuffer:
    """Collects up to `capacity` rows in one allocation, which has a lower peak than `tf.concat`."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._row_count = capacity, 0

    def append_rows(self, batch: tf.Tensor) -> None:
        """Copy `batch` to the end of the buffer."""
        if not self._row_count:
            self._rows = np.empty([self._capacity, *batch.shape[1:]], batch.dtype.as_numpy_dtype)
        self._rows[self._row_count : self._row_count + len(batch)] = batch
        self._row_count += len(batch)

    def finalize_tensor(self) -> tf.Tensor:
        """Return the rows as a tensor, and free the buffer."""
        tensor = tf.constant(self._rows[: self._row_count])
        del self._rows
        return tensor
