"""A SciPy matrix behind TensorFlow's fastest sparse product, which does not compile under XLA."""

import functools

import numpy as np
import tensorflow as tf
from scipy import sparse

from keras_wiener.backend import compilation

# Where oneDNN is enabled, eager calls use its faster product. Graphs do so only if the user sets
# TF_ENABLE_ONEDNN_SPMM=1. From this many nonzeros, the gain outweighs a callback out of the graph.
_MIN_CALLBACK_NONZEROS = 500_000


class SparseMatrix:
    """A constant matrix, converted to TensorFlow once per orientation and data type."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        self._get_entries = functools.cache(self._list_entries)
        self._get_csr = functools.cache(self._convert_eagerly)

    def multiply_columns(self, columns: tf.Tensor, transpose: bool) -> tf.Tensor:
        """Return the product of the matrix, or of its transpose, with dense `columns`."""
        if compilation.is_private_graph():
            matrix = self._get_csr(transpose, columns.dtype)
            if self._matrix.nnz >= _MIN_CALLBACK_NONZEROS:
                product = tf.py_function(
                    lambda b: tf.raw_ops.SparseMatrixMatMul(a=matrix, b=b), [columns], columns.dtype
                )
                return tf.ensure_shape(product, [self._matrix.shape[transpose], columns.shape[1]])
        else:  # A SavedModel cannot hold the converted matrix, so each run converts it.
            matrix = _convert_to_csr(*self._get_entries(transpose, columns.dtype))
            # Keras's `export` saves the gradient too, which may use only what the graph captured.
            tf.identity_n(self._get_entries(not transpose, columns.dtype))
        return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=columns)

    def _list_entries(self, transpose: bool, dtype: tf.DType) -> tuple[tf.Tensor, ...]:
        matrix = (self._matrix.T.tocsr() if transpose else self._matrix).tocoo()
        with tf.init_scope():
            return (
                tf.constant(np.stack(matrix.coords, axis=1), tf.int64),
                tf.constant(matrix.data, dtype),
                tf.constant(matrix.shape, tf.int64),
            )

    def _convert_eagerly(self, transpose: bool, dtype: tf.DType) -> tf.Tensor:
        with tf.init_scope():
            entries = self._list_entries(transpose, dtype)
            # Only a graph's output carries the shape that the product's inference requires.
            return tf.function(
                lambda: _convert_to_csr(*entries), autograph=False
            ).get_concrete_function()()


def _convert_to_csr(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=indices, values=values, dense_shape=shape
    )
