"""The primitives that `keras.ops` lacks, from the module of the active Keras backend.

`tensorflow.py` documents each primitive; `jax.py` and `torch.py` note only where they differ.
"""

import importlib
import types
from typing import TYPE_CHECKING, Any

import keras

from keras_wiener.backend.common import (
    NAME,
    DType,
    Scalar,
    Size,
    Tensor,
    TensorLike,
    find_tensor_backend,
    get_dtype_name,
    get_mask,
)

if NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        "keras_wiener needs Keras's TensorFlow, JAX or PyTorch backend. Set KERAS_BACKEND to "
        f"tensorflow, jax or torch before importing Keras. Received: backend {NAME!r}"
    )

if TYPE_CHECKING:
    from keras_wiener.backend import tensorflow as _framework
else:
    _framework = importlib.import_module(f"keras_wiener.backend.{NAME}")

# `keras.ops`, except that each backend binds some names directly to its framework: the functions
# that Keras would round from float64 to float32, and those whose overhead slows eager calls.
ops: Any = types.SimpleNamespace(**{**vars(keras.ops), **_framework.DIRECT_OPS})

assert_all = _framework.assert_all
attach_adjoint = _framework.attach_adjoint
compile_function = _framework.compile_function
compute_fft2 = _framework.compute_fft2
compute_irfftn = _framework.compute_irfftn
compute_rfftn = _framework.compute_rfftn
convert_to_tensor = _framework.convert_to_tensor
count_replicas = _framework.count_replicas
evaluate_fused = _framework.evaluate_fused
get_cached_constant = _framework.get_cached_constant
get_shape = _framework.get_shape
get_static_shape = _framework.get_static_shape
is_concrete = _framework.is_concrete
make_scalar = _framework.make_scalar
promote_to_complex = _framework.promote_to_complex
wrap_entry_point = _framework.wrap_entry_point

# For sizes that are unknown while tracing, and for the features that need TensorFlow.
if NAME == "tensorflow":
    from keras_wiener.backend.tensorflow import (
        assert_same_shape,
        assert_shape,
        get_parallel_iterations,
        is_gpu_available,
        map_rows,
        use_cpu_algorithms,
    )
    from keras_wiener.backend.trace_cache import cache_traces

__all__ = [
    "NAME",
    "DType",
    "Scalar",
    "Size",
    "Tensor",
    "TensorLike",
    "assert_all",
    "assert_same_shape",
    "assert_shape",
    "attach_adjoint",
    "cache_traces",
    "compile_function",
    "compute_fft2",
    "compute_irfftn",
    "compute_rfftn",
    "convert_to_tensor",
    "count_replicas",
    "evaluate_fused",
    "find_tensor_backend",
    "get_cached_constant",
    "get_dtype_name",
    "get_mask",
    "get_parallel_iterations",
    "get_shape",
    "get_static_shape",
    "is_concrete",
    "is_gpu_available",
    "make_scalar",
    "map_rows",
    "ops",
    "promote_to_complex",
    "use_cpu_algorithms",
    "wrap_entry_point",
]
