"""One interface to each framework's own tensors, autodiff and tracing, for the shared tests."""

import contextlib
import functools

import keras
import numpy as np
import pytest

NAME = keras.config.backend()

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
else:
    import torch


def mark_slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@contextlib.contextmanager
def enable_float64():
    with jax.enable_x64(True) if NAME == "jax" else contextlib.nullcontext():
        yield


def to_tensor(array):
    """Convert without `keras.ops`, which would round float64."""
    if NAME == "torch":
        return torch.tensor(np.ascontiguousarray(array), device=keras.ops.zeros(()).device)
    return tf.constant(array) if NAME == "tensorflow" else jax.numpy.asarray(array)


def to_numpy(tensors):
    def convert_tensor(tensor):
        return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)

    return keras.tree.map_structure(convert_tensor, tensors)


def attach_gradient(function, index=0, *, functional=False):
    """Return a function that gives `function`'s values, and the gradient of their sum.

    The gradient, which is for argument `index`, can be differentiated again. `functional` selects
    `torch.func` in place of `torch.autograd`.
    """

    def compute_value_and_gradient(*arguments):
        def call_with(variable):
            return function(*arguments[:index], variable, *arguments[index + 1 :])

        point = arguments[index]
        if NAME == "tensorflow":
            with tf.GradientTape() as tape:
                tape.watch(point)
                values = call_with(point)
            return values, tape.gradient(values, point)
        if NAME == "jax":
            values, apply_vjp = jax.vjp(call_with, point)
            return values, apply_vjp(jax.numpy.ones_like(values))[0]
        if functional:
            values, apply_vjp = torch.func.vjp(call_with, point)
            return values, apply_vjp(torch.ones_like(values))[0]
        is_nested = point.requires_grad
        point = point if is_nested else point.detach().requires_grad_()
        values = call_with(point)
        return values, torch.autograd.grad(values.sum(), point, create_graph=is_nested)[0]

    return compute_value_and_gradient


def trace_function(function):
    """Apply `tf.function` or `jax.jit`. PyTorch runs eagerly."""
    if NAME == "tensorflow":
        graph = tf.function(function, autograph=False)
        # A direct call would log a retracing warning after a few tests.
        return lambda *tensors: graph.get_concrete_function(*tensors)(*tensors)
    return jax.jit(function) if NAME == "jax" else function


def call_function(function, *arrays, **options):
    """Return the results in NumPy. JAX compiles once, which is faster than once per operation."""
    bound = functools.partial(function, **options)
    return to_numpy((jax.jit(bound) if NAME == "jax" else bound)(*map(to_tensor, arrays)))


def differentiate_eagerly(function, y, x, index=1, **options):
    differentiated = attach_gradient(functools.partial(function, **options), index)
    return to_numpy(differentiated(to_tensor(y), to_tensor(x)))


def differentiate_traced(function, y, x, index=1, **options):
    """Differentiate under `tf.function`, `jax.jit` or `torch.func`."""
    differentiated = attach_gradient(functools.partial(function, **options), index, functional=True)
    return to_numpy(trace_function(differentiated)(to_tensor(y), to_tensor(x)))


# The mode in which one call takes the least time.
differentiate_once = differentiate_traced if NAME == "jax" else differentiate_eagerly
