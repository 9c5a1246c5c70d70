"""Types and tensor inspection that do not depend on the framework."""

from typing import Any

import keras
from keras.src.backend.common import get_keras_mask

# A tensor of the active backend, and one of its data types or that type's name.
type Tensor = Any
type DType = Any
type TensorLike = Any
# A Python int where the size is known while tracing, otherwise a scalar tensor.
type Size = Any
# A real scalar that can be an operand of a tensor; see `make_scalar`.
type Scalar = Any

NAME: str = keras.config.backend()

_BACKEND_BY_PACKAGE = {"tensorflow": "tensorflow", "jax": "jax", "jaxlib": "jax", "torch": "torch"}


def get_mask(tensor: TensorLike) -> Tensor | None:
    """Return the mask that a Keras layer attached to `tensor`. Keras has no public accessor."""
    return get_keras_mask(tensor)


def get_dtype_name(tensor: Tensor) -> str:
    """Return the name of the tensor's data type, such as `"float32"`."""
    return str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")


def find_tensor_backend(value: object) -> str | None:
    """Return the backend whose tensor `value` is, or None. No framework is imported."""
    for base in type(value).__mro__:
        if name := _BACKEND_BY_PACKAGE.get(base.__module__.partition(".")[0]):
            return name
    return None
