"""The losses and filters under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import keras_wiener as kw
import reference

LOSSES = [
    kw.WienerLoss(),
    kw.WienerLoss(window=4, detail_weight=2.0),
    kw.RayleighLoss(),
    kw.TranslationInvariantLoss(),
]


def compute_total(y, x, **options):
    return kw.wiener_loss(y, x, **options).sum()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.jit(jax.grad(f)),
        lambda f: jax.grad(jax.jit(f)),
        lambda f: jax.jit(jax.jacfwd(f)),
        lambda f: jax.jit(jax.grad(jax.checkpoint(f))),
        lambda f: jax.grad(lambda x: jax.lax.scan(lambda _, x: (0, f(x)), 0, x[None])[1][0]),
    ],
    ids=["jit_of_grad", "grad_of_jit", "forward_mode", "checkpoint", "scan"],
)
def test_gradient_matches_numpy_under_each_transformation(transform):
    y, x = reference.make_pair((2, 6, 5, 2))
    # The weights of a callable are traced values, which must not leak from an inner `jit`.
    loss = functools.partial(compute_total, y, weighting=lambda lags: 1 / (1 + lags[..., 0] ** 2))
    _, expected = reference.compute_wiener_loss(
        y,
        x,
        rho=1.0,
        amplitude=0.3,
        weights=lambda shape: 1 / (1 + reference.make_lag_grid(shape)[..., 0] ** 2),
    )
    assert reference.compute_relative_error(transform(loss)(x), expected) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_vmap_of_the_gradient_matches_a_loop(loss):
    y, x = (a.reshape(3, 2, 8, 6, 2) for a in reference.make_pair((6, 8, 6, 2)))
    differentiate = jax.jit(jax.value_and_grad(loss, 1))
    expected = zip(*map(differentiate, y, x), strict=True)
    for actual, parts in zip(jax.vmap(differentiate)(y, x), expected, strict=True):
        assert reference.compute_relative_error(actual, np.stack(parts)) < 1e-5


@pytest.mark.slow
def test_gradient_of_vmap_over_several_tiles_matches_numpy():
    y, x = reference.make_pair((45, 64, 50, 1))
    predictions = np.stack([x, 2 * x])
    gradients = jax.jit(jax.grad(lambda p: jax.vmap(compute_total, (None, 0))(y, p).sum()))
    for actual, prediction in zip(gradients(predictions), predictions, strict=True):
        _, expected = reference.compute_wiener_loss(y, prediction, rho=1.0, amplitude=0.3)
        assert reference.compute_relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("function", [kw.wiener_filter, kw.estimate_shift])
def test_vmap_of_a_filter_matches_one_batch(function):
    y, x = reference.make_pair((3, 8, 6, 2))
    actual = jax.jit(jax.vmap(function))(y[:, None], x[:, None])[:, 0]
    np.testing.assert_allclose(actual, jax.jit(function)(y, x), atol=1e-4)


@pytest.mark.slow
def test_hessian_matches_numpy():
    y, x = reference.make_pair((1, 7, 1))
    hessian = jax.jit(jax.hessian(compute_total, 1))(y, x).reshape(7, 7)
    targets = np.repeat(y, 7, axis=0).astype(np.float64)
    _, expected = reference.compute_wiener_loss(
        targets, targets + np.eye(7)[..., None], rho=1.0, amplitude=0.3
    )
    assert reference.compute_relative_error(hessian, expected[..., 0]) < 1e-5


def test_invalid_weights_under_vmap_affect_only_their_own_batch():
    y, x = reference.make_pair((2, 6, 1))
    weights = np.stack([np.ones((2, 6)), -np.ones((2, 6))])
    differentiate = jax.value_and_grad(lambda x, weights: kw.WienerLoss()(y, x, weights))
    values, gradients = jax.jit(jax.vmap(differentiate, (None, 0)))(x, weights)
    np.testing.assert_array_equal(np.isnan(values), [False, True])
    assert gradients[0].all()
    assert not gradients[1].any()


def test_float64_mode_keeps_float32_inputs_in_float32():
    y, x = reference.make_pair((2, 6, 5, 1))
    with jax.enable_x64(True):
        for function in (*LOSSES, kw.wiener_filter, kw.estimate_shift):
            assert jax.eval_shape(function, y, x).dtype == jnp.float32


def test_export_with_a_symbolic_batch_size_matches_numpy():
    y, x = reference.make_pair((3, 6, 5, 1))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 6, 5, 1"), jnp.float32)
    exported = jax.export.export(jax.jit(kw.WienerLoss()))(spec, spec)
    expected, _ = reference.compute_wiener_loss(y, x, rho=1.0, amplitude=0.3)
    assert exported.call(y, x) == pytest.approx(expected.mean(), rel=1e-5)


@pytest.mark.slow
def test_example_learns_three_deblurring_kernels(run_example):
    psnr = run_example("train_in_jax")["psnr"]
    assert (psnr["Deblurred"] > psnr["Blurred"] + 2.5).all()
