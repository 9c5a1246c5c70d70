"""JAX primitives. `tensorflow.py` documents the interface."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.custom_derivatives import SymbolicZero

from keras_wiener.backend.common import DType, Scalar, Size, Tensor, TensorLike

# Keras rounds these to float32 even where `jax_enable_x64` is set.
DIRECT_OPS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(jnp, name)
        for name in ("arange", "clip", "cos", "einsum", "maximum", "mean", "minimum", "sin", "sqrt")
    },
    "cast": jnp.astype,
    "divide_no_nan": lambda x, y: jnp.where(y == 0, 0, x / jnp.where(y == 0, 1, y)),
    "reciprocal": jnp.reciprocal,
    "rsqrt": jax.lax.rsqrt,
}


def wrap_entry_point[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Return `function`, which needs no preparation."""
    return function


def convert_to_tensor(value: TensorLike, dtype: DType = None) -> Tensor:
    """Convert `value`. As elsewhere in JAX, float64 needs `jax_enable_x64`."""
    return jnp.asarray(value.value if isinstance(value, keras.Variable) else value, dtype)


def make_scalar(value: float, dtype: DType) -> Scalar:
    """Return a Python float, which takes the type of the other operand."""
    return float(value)


@functools.lru_cache(maxsize=8)
def get_cached_constant(build: Callable[..., np.ndarray], dtype: DType, *key: Hashable) -> Tensor:
    """Return a concrete array even while tracing, since a tracer must not outlive its trace."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(build(*key).astype(dtype))


def get_shape(tensor: Tensor) -> list[Size]:
    """Return the shape."""
    return list(tensor.shape)


def get_static_shape(tensor: Tensor) -> tuple[int | None, ...] | None:
    """Return the shape, which is always known."""
    return tuple(tensor.shape)


def is_concrete(tensor: Tensor) -> bool:
    """Whether Python can read the tensor's values."""
    return not isinstance(tensor, jax.core.Tracer)


def count_replicas() -> int:
    """Return 1, since a sharded array holds the global batch."""
    return 1


def assert_all(condition: Tensor, message: str, values: Tensor) -> Tensor:
    """Raise `ValueError`, or under a transformation return NaN with a gradient of 0."""
    is_satisfied = jnp.all(condition)
    if is_concrete(is_satisfied) and not is_satisfied:
        raise ValueError(message)
    return jnp.where(is_satisfied, values, math.nan)


def promote_to_complex(values: Tensor) -> Tensor:
    """Return `values`, since JAX promotes real operands."""
    return values


def compute_rfftn(signal: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the half spectrum over the last axes."""
    return jnp.fft.rfftn(signal, lengths, range(-len(lengths), 0))


def compute_irfftn(spectrum: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the real signal that has this half spectrum."""
    return jnp.fft.irfftn(spectrum, lengths, range(-len(lengths), 0))


def compute_fft2(values: Tensor, inverse: bool = False) -> Tensor:
    """Return the complex FFT over the last two axes."""
    return jnp.fft.ifft2(values) if inverse else jnp.fft.fft2(values)


def attach_adjoint(
    function: Callable[[Tensor], Tensor], adjoint: Callable[[Tensor], Tensor], values: Tensor
) -> Tensor:
    """Return `function(values)`. JAX's own derivative also supports forward mode."""
    return function(values)


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` once per shape."""
    return jax.jit(function, static_argnames=inspect.getfullargspec(function).kwonlyargs)


def evaluate_fused(
    definition: Callable[..., Tensor],
    accelerator: Callable[..., Sequence[Tensor]],
    error: Tensor,
    target: Tensor,
    constants: Sequence[Any],
    training: bool,
) -> Tensor:
    """Return the value. The gradient is computed only under a derivative, whatever `training` is.

    The rules are JVPs, so that both forward and reverse mode work. `constants` are arguments of
    each rule, because JAX may call a rule after the trace that created them has ended.
    """

    def differentiate_definition(error: Tensor, target: Tensor, constants: Any) -> list[Tensor]:
        value, apply_vjp = jax.vjp(lambda error: definition(error, target, *constants), error)
        return [value, *apply_vjp(jnp.ones_like(value))]

    @jax.custom_jvp
    def compute_value(error: Tensor, target: Tensor, constants: Any) -> Tensor:
        return accelerator(error, target, *constants, with_gradient=False)[0]

    @jax.custom_jvp
    def compute_value_and_gradient(error: Tensor, target: Tensor, constants: Any) -> list[Tensor]:
        return list(accelerator(error, target, *constants, with_gradient=True))

    def compute_first_derivative(primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
        (error, target, constants), (error_tangent, target_tangent, _) = primals, tangents
        value, gradient = compute_value_and_gradient(*primals)
        tangent = jnp.zeros_like(value)
        if not isinstance(error_tangent, SymbolicZero):
            tangent = jnp.sum(gradient * error_tangent, tuple(range(1, gradient.ndim)))
        if not isinstance(target_tangent, SymbolicZero):
            tangent += jax.jvp(
                lambda target: definition(error, target, *constants), [target], [target_tangent]
            )[1]
        return value, tangent

    def compute_second_derivative(primals: Any, tangents: Any) -> Any:
        function = functools.partial(differentiate_definition, constants=primals[2])
        return jax.jvp(function, primals[:2], tangents[:2])

    compute_value.defjvp(compute_first_derivative, symbolic_zeros=True)
    compute_value_and_gradient.defjvp(compute_second_derivative)
    return compute_value(error, target, tuple(constants))
