"""PyTorch primitives. `tensorflow.py` documents the interface."""

import contextlib
import contextvars
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, override

import keras
import numpy as np
import torch

from keras_wiener.backend.common import DType, Scalar, Size, Tensor, TensorLike

_input_device = contextvars.ContextVar[torch.device | None]("input_device", default=None)


def _get_device() -> torch.device:
    """Return the device of the current call's inputs, or else Keras's default device."""
    return _input_device.get() or keras.ops.zeros(()).device


def _resolve_dtype(dtype: DType) -> DType:
    return getattr(torch, dtype) if isinstance(dtype, str) else dtype


def _pad_with_zeros(tensor: Tensor, paddings: Sequence[Sequence[int]]) -> Tensor:
    return torch.nn.functional.pad(tensor, [size for pair in reversed(paddings) for size in pair])


# Keras rounds most of these to float32, and adds several microseconds to each.
DIRECT_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("clip", "cos", "einsum", "mean", "real")},
    **{name: getattr(torch, name) for name in ("reshape", "roll", "rsqrt", "sin", "sqrt")},
    **{name: getattr(torch, name) for name in ("reciprocal", "square", "stack", "sum", "where")},
    **{name: getattr(torch, name) for name in ("all", "broadcast_to", "isfinite", "ones_like")},
    "arange": lambda *bounds, dtype: torch.arange(
        *bounds, dtype=_resolve_dtype(dtype), device=_get_device()
    ),
    "cast": lambda x, dtype: x.to(_resolve_dtype(dtype)),
    "concatenate": torch.cat,
    "conj": lambda x: x.conj().resolve_conj(),  # Each use of a lazy conjugate would copy it.
    "convert_to_numpy": lambda x: x.numpy(force=True),
    "divide_no_nan": lambda x, y: torch.where(y == 0, 0, x / torch.where(y == 0, 1, y)),
    "expand_dims": torch.unsqueeze,
    "max": torch.amax,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "pad": _pad_with_zeros,
    "stop_gradient": torch.detach,
    "take": lambda x, indices, axis: x.index_select(axis, indices),
    "tile": torch.tile,
    "transpose": torch.permute,
}


@contextlib.contextmanager
def _use_device(device: torch.device) -> Iterator[None]:
    """Create tensors on `device`, also in `keras.ops`, and suspend autocast there."""
    with contextlib.ExitStack() as stack:
        stack.callback(_input_device.reset, _input_device.set(device))
        stack.enter_context(keras.device(str(device)))
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def wrap_entry_point[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` on the device of `y_pred`, or else of `y_true`, outside `torch.compile`.

    Keras would move every tensor to its default device. Inductor has no complex kernels.
    """
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call_on_device(*args: P.args, **kwargs: P.kwargs) -> R:
        if _input_device.get():  # An enclosing entry point has selected the device.
            return function(*args, **kwargs)
        arguments = dict(zip(names, args, strict=False), **kwargs)
        signals = arguments.get("y_pred"), arguments.get("y_true")
        device = next((x.device for x in signals if isinstance(x, torch.Tensor)), None)
        with _use_device(device or _get_device()):
            return function(*args, **kwargs)

    return torch.compiler.disable(call_on_device)


def convert_to_tensor(value: TensorLike, dtype: DType = None) -> Tensor:
    """Convert `value`, and move it to the device of the current call."""
    device = _get_device()
    if isinstance(value, keras.Variable):
        value = value.value
    if not isinstance(value, torch.Tensor):
        array = np.asarray(value)
        if array.dtype.name == "bfloat16" or (
            array.dtype == np.float64
            and (device.type == "mps" or not isinstance(value, np.ndarray))
        ):
            array = array.astype(np.float32)
        # PyTorch supports neither negative strides nor read-only memory.
        value = torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    return value.to(device, _resolve_dtype(dtype))


def make_scalar(value: float, dtype: DType) -> Scalar:
    """Return a Python float, which takes the type and device of the other operand."""
    return float(value)


def get_cached_constant(build: Callable[..., np.ndarray], dtype: DType, *key: Hashable) -> Tensor:
    """Return the constant on the device of the current call."""
    if _is_transformed():  # A tensor created here belongs to the transformation.
        return convert_to_tensor(build(*key), dtype)
    return _build_constant(build, dtype, _get_device(), *key)


@functools.lru_cache(maxsize=8)
def _build_constant(
    build: Callable[..., np.ndarray], dtype: DType, device: torch.device, *key: Hashable
) -> Tensor:
    with torch.inference_mode(False):  # Autograd rejects tensors created in inference mode.
        return convert_to_tensor(build(*key), dtype)


def _is_transformed() -> bool:
    """Whether a `torch.func` transformation is running. PyTorch has no public accessor."""
    return bool(torch._C._are_functorch_transforms_active())


def get_shape(tensor: Tensor) -> list[Size]:
    """Return the shape."""
    return list(tensor.shape)


def get_static_shape(tensor: Tensor) -> tuple[int | None, ...] | None:
    """Return the shape, which is always known."""
    return tuple(tensor.shape)


def is_concrete(tensor: Tensor) -> bool:
    """Whether Python can read the tensor's values. Keras infers shapes on the meta device."""
    return not (tensor.is_meta or _is_transformed())


def count_replicas() -> int:
    """Return 1, since `DistributedDataParallel` averages gradients itself."""
    return 1


def assert_all(condition: Tensor, message: str, values: Tensor) -> Tensor:
    """Raise `ValueError`, or under `torch.func` return NaN with a gradient of 0."""
    is_satisfied = torch.all(condition)
    if is_concrete(is_satisfied) and not is_satisfied:
        raise ValueError(message)
    return torch.where(is_satisfied, values, math.nan)


def promote_to_complex(values: Tensor) -> Tensor:
    """Convert once, where PyTorch would convert a real operand at each use."""
    return values.to(values.dtype.to_complex())


def compute_rfftn(signal: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the half spectrum over the last axes."""
    return _transform_batch(torch.fft.rfftn, signal, lengths)


def compute_irfftn(spectrum: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the real signal that has this half spectrum."""
    return _transform_batch(torch.fft.irfftn, spectrum, lengths)


def _transform_batch(
    transform: Callable[..., Tensor], values: Tensor, lengths: Sequence[Size]
) -> Tensor:
    if values.numel():
        return transform(values, lengths)
    # MKL and cuFFT reject an empty batch.
    return transform(torch.cat([values, values.new_zeros(1, *values.shape[1:])]), lengths)[:0]


def compute_fft2(values: Tensor, inverse: bool = False) -> Tensor:
    """Return the complex FFT over the last two axes."""
    return torch.fft.ifft2(values) if inverse else torch.fft.fft2(values)


def attach_adjoint(
    function: Callable[[Tensor], Tensor], adjoint: Callable[[Tensor], Tensor], values: Tensor
) -> Tensor:
    """Return `function(values)`. PyTorch's own derivative also supports `torch.func`."""
    return function(values)


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, which runs eagerly."""
    return function


def evaluate_fused(
    definition: Callable[..., Tensor],
    accelerator: Callable[..., Sequence[Tensor]],
    error: Tensor,
    target: Tensor,
    constants: Sequence[Any],
    training: bool,
) -> Tensor:
    """Return the value. The gradient is computed if `error` requires it, whatever `training` is."""
    is_recording = torch.is_grad_enabled()
    if _is_transformed() or (is_recording and target.requires_grad):
        return definition(error, target, *constants)
    if is_recording and error.requires_grad:
        return _FusedGradient.apply(error, target, constants, definition, accelerator)
    return accelerator(error, target, *constants, with_gradient=False)[0]


class _FusedGradient(torch.autograd.Function):
    """The accelerator's value and gradient, for a constant target."""

    @staticmethod
    @override
    def forward(
        ctx: Any,
        error: Tensor,
        target: Tensor,
        constants: Sequence[Any],
        definition: Callable[..., Tensor],
        accelerator: Callable[..., Sequence[Tensor]],
    ) -> Tensor:
        value, gradient = accelerator(error, target, *constants, with_gradient=True)
        ctx.save_for_backward(error, target, gradient)
        ctx.definition, ctx.constants = definition, constants
        return value

    @staticmethod
    @override
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        error, target, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():  # `create_graph=True`: the result must be differentiable.
            with _use_device(error.device):
                value = ctx.definition(error, target, *ctx.constants)
            (result,) = torch.autograd.grad(value, error, upstream, create_graph=True)
        else:
            result = upstream.reshape(-1, *[1] * (gradient.ndim - 1)) * gradient
        return result, None, None, None, None
