"""Validates and encodes labels of any hashable type."""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.utils import column_or_1d

from keras_wiener import validation

_TENSOR_DTYPE_BY_KIND = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}


def validate_labels(labels: Any, count: int) -> np.ndarray:
    """Return `count` labels as a 1-D array that preserves the type of each."""
    expected = f"one label for each of {count} signals (not one-hot)"
    if labels is None:
        raise validation.make_argument_error("y", expected, "None; y should be a 1d array")
    types = {type(label) for label in labels} if isinstance(labels, list | tuple) else set()
    # NumPy would convert [1, "a"] to strings, and tuples to rows.
    is_mixed = len(types) > 1 and not all(issubclass(t, int | float | np.number) for t in types)
    array = np.fromiter(labels, object) if is_mixed or tuple in types else np.asarray(labels)
    if array.shape not in ((count,), (count, 1)):
        raise validation.make_argument_error("y", expected, f"shape {array.shape}")
    if (array != array).any() or (array.dtype.kind == "f" and np.isinf(array).any()):
        raise validation.make_argument_error("y", "a label for every signal", "NaN or infinity")
    return array if array.ndim == 1 else column_or_1d(array, warn=True)


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, sorted if they are comparable, and each label's index among them."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    classes = list(dict.fromkeys(labels))
    with contextlib.suppress(TypeError):
        classes = sorted(classes)
    code_by_label = {label: code for code, label in enumerate(classes)}
    return np.fromiter(classes, object), np.array([code_by_label[label] for label in labels])


def to_label_tensor(classes: np.ndarray) -> tf.Tensor:
    """Return `classes` as a tensor. Labels other than numbers and bytes become strings."""
    if dtype := _TENSOR_DTYPE_BY_KIND.get(classes.dtype.kind):
        return tf.constant(classes.astype(dtype))
    return tf.constant([label if classes.dtype.kind == "S" else str(label) for label in classes])
