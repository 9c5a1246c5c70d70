"""The description of a service: named functions of batches, each with an example request."""

import dataclasses
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import backend, validation

_DEFAULT_EXAMPLE_SIZE = 32


@dataclasses.dataclass(frozen=True)
class Input:
    """One input of an endpoint.

    Args:
        shape: The shape of one row, with None for an axis of any size.
        dtype: The data type. The default is `"float32"`.
        example: One row, for the warm-up request. The default is zeros, with 32 for each None.
    """

    shape: Sequence[int | None]
    dtype: Any = "float32"
    example: Any = None

    def make_example_batch(self) -> tf.Tensor:
        """Return a batch whose only row is the example."""
        if self.example is not None:
            return tf.constant(np.asarray(self.example)[None], self.dtype)
        return tf.zeros([1, *(size or _DEFAULT_EXAMPLE_SIZE for size in self.shape)], self.dtype)


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One signature of a SavedModel.

    Args:
        function: Takes the inputs by position and returns real tensors by name. Each output has
            one row per input row. Rows must be independent, since a server may batch requests.
        inputs: The inputs by name, in the order of `function`'s parameters.
    """

    function: Callable[..., Mapping[str, tf.Tensor]]
    inputs: Mapping[str, Input]

    def make_specs(self) -> list[tf.TensorSpec]:
        """Return the input signature. Names that TensorFlow would alter become placeholders."""
        return [
            tf.TensorSpec(
                [None, *item.shape],
                item.dtype,
                name if _is_parameter_name(name) else f"renamed_input_{index}",
            )
            for index, (name, item) in enumerate(self.inputs.items())
        ]

    def call_with_validation(self, *tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        """Call `function` after checking shapes in the graph, since the server checks none."""
        row_count, inputs = tf.shape(tensors[0])[0], []
        for tensor, spec in zip(tensors, self.make_specs(), strict=True):
            tensor = tf.ensure_shape(tensor, spec.shape, f"shape_of_{spec.name}")
            has_row_count = tf.equal(tf.shape(tensor)[0], row_count)
            message = "All inputs must have the same number of rows."
            inputs.append(backend.assert_all(has_row_count, message, tensor))
        outputs = dict(self.function(*inputs))
        for name, output in outputs.items():
            if output.dtype.is_complex or output.shape.rank == 0:
                expected = "real outputs with one row per input row, as TF-Serving requires"
                raise validation.make_argument_error("model", expected, f"{name}: {output}")
            if output.dtype in (tf.float16, tf.bfloat16):
                outputs[name] = tf.cast(output, tf.float32)
        return outputs


@dataclasses.dataclass(frozen=True)
class Service:
    """The signatures of one SavedModel.

    Args:
        endpoints: The endpoints by signature name. The first is also `serving_default`.
        models: The Keras models and layers that the endpoints call. The default is none.
    """

    endpoints: Mapping[str, Endpoint]
    models: Sequence[keras.Layer] = ()


def _is_parameter_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9_]*", name)) and not keyword.iskeyword(name)


def assert_finite(values: tf.Tensor) -> tf.Tensor:
    """Return `values`, or fail the request if any is NaN or infinite."""
    return backend.assert_all(
        tf.math.is_finite(values), "The input contains NaN or infinite values.", values
    )
