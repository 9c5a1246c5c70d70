"""The losses and filters in plain PyTorch code."""

import copy
import pickle

import keras
import numpy as np
import pytest
import torch

import keras_wiener as kw
import reference
from frameworks import to_numpy, to_tensor

FUNCTIONS = [kw.wiener_loss, kw.rayleigh_loss, kw.translation_invariant_loss]
DEVICES = ["cpu", "meta", *["cuda"] * torch.cuda.is_available()]


def make_channels_first_case(shape):
    """Return the target and prediction as tensors, and NumPy's mean loss and its gradient."""
    y, x = reference.make_pair(shape)
    values, gradient = reference.compute_wiener_loss(y, x, rho=1.0, amplitude=0.3)
    y, x, gradient = (np.moveaxis(a, -1, 1) for a in (y, x, gradient))
    return to_tensor(y), to_tensor(x).requires_grad_(), values.mean(), gradient / len(y)


@pytest.mark.parametrize("shape", [(2, 17, 2), (3, 9, 8, 3), (2, 5, 6, 4, 1), (45, 64, 50, 1)])
def test_backward_matches_numpy_and_leaves_the_inputs_unchanged(shape):
    y, x, expected_value, expected_gradient = make_channels_first_case(shape)
    originals = y.clone(), x.clone()
    value = kw.WienerLoss(data_format="channels_first")(y, x)
    value.backward(retain_graph=True)
    value.backward()
    assert value.item() == pytest.approx(expected_value, rel=1e-5)
    assert reference.compute_relative_error(to_numpy(x.grad), 2 * expected_gradient) < 1e-5
    assert all(map(torch.equal, originals, (y, x)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "function",
    [
        *FUNCTIONS,
        kw.wiener_filter,
        kw.estimate_shift,
        kw.WienerLoss(window=4, detail_weight=1.0, weighting=np.ones((8, 8))),
        kw.RayleighLoss(weighting=lambda lags: keras.ops.sum(keras.ops.abs(lags), -1), max_lag=2),
        lambda y, x: kw.WienerLoss()(y, x, np.ones((2, 6, 6))),
    ],
)
def test_result_is_on_the_device_of_the_prediction(function, device):
    y, x = reference.make_pair((2, 6, 6, 1))
    x = torch.tensor(x, device=device, requires_grad=True)
    with keras.device("meta" if device == "cpu" else "cpu"):
        result = function(y, x)
        assert result.device == x.device
        if function is not kw.estimate_shift:
            (gradient,) = torch.autograd.grad(result.sum(), x, create_graph=True)
            assert gradient.device == x.device


@pytest.mark.parametrize("device", [name for name in DEVICES if name != "meta"])
def test_metric_takes_tensors_that_require_gradients_on_any_device(device):
    y, x, expected, _ = make_channels_first_case((2, 6, 5, 1))
    result = kw.WienerMetric(data_format="channels_first")(y.to(device), x.to(device))
    assert not result.requires_grad
    assert result.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gradcheck_passes_in_float64(function):
    y, x = map(to_tensor, reference.make_pair((1, 4, 3, 1), dtype=np.float64))
    for inputs in ((y, x.requires_grad_()), (y.clone().requires_grad_(), x)):
        assert torch.autograd.gradcheck(function, inputs)
        assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_tf32_leave_the_loss_in_full_precision(dtype):
    y, x, expected_value, expected_gradient = make_channels_first_case((4, 32, 32, 2))
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(x.device.type, dtype):
            value = kw.WienerLoss(data_format="channels_first")(y, x)
            assert torch.is_autocast_enabled(x.device.type)
        value.backward()
    finally:
        torch.set_float32_matmul_precision(precision)
    assert value.item() == pytest.approx(expected_value, rel=1e-5)
    assert reference.compute_relative_error(to_numpy(x.grad), expected_gradient) < 1e-5


@pytest.mark.parametrize("function", FUNCTIONS)
def test_training_works_after_a_first_call_in_inference_mode(function):
    y, x = map(to_tensor, reference.make_pair((1, 23, 19, 1)))  # No other test caches this shape.
    with torch.inference_mode():
        expected = function(y, x).item()
    value = function(y.requires_grad_(), x.requires_grad_())
    value.sum().backward()
    assert value.item() == pytest.approx(expected, rel=1e-5)
    assert x.grad.any()


def test_per_sample_gradients_by_vmap_match_numpy():
    y, x, _, expected = make_channels_first_case((3, 6, 5, 2))
    loss = kw.WienerLoss(data_format="channels_first")
    actual = torch.func.vmap(torch.func.grad(loss, 1))(y[:, None], x[:, None])[:, 0]
    assert reference.compute_relative_error(to_numpy(actual), 3 * expected) < 1e-5


def test_invalid_weights_under_torch_func_give_nan_and_no_gradient():
    y, x = map(to_tensor, reference.make_pair((2, 6, 1)))
    gradient, value = torch.func.grad_and_value(kw.WienerLoss(), 1)(y, x, -np.ones((2, 6)))
    assert value.isnan()
    assert not gradient.any()


def test_loss_can_be_an_attribute_of_a_module_that_is_copied():
    y, x, expected, _ = make_channels_first_case((2, 6, 5, 1))
    module = torch.nn.Identity()
    module.criterion = kw.WienerLoss(data_format="channels_first")
    for duplicate in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert duplicate.criterion(y, x).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_compiled_training_step_matches_numpy():
    y, x, expected_value, expected_gradient = make_channels_first_case((2, 6, 5, 1))
    loss = kw.WienerLoss(data_format="channels_first")
    value = torch.compile(lambda y, x: loss(y, x + 0), backend="aot_eager")(y, x)
    value.backward()
    assert value.item() == pytest.approx(expected_value, rel=1e-5)
    assert reference.compute_relative_error(to_numpy(x.grad), expected_gradient) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("argument", ["loss", "weighted_metrics"])
def test_function_rejects_pixel_weights_under_torch_compile(argument):
    y, x = map(to_tensor, reference.make_pair((4, 4, 1)))
    model = keras.Sequential([keras.Input((4, 1)), keras.layers.Identity()])
    function = kw.wiener_loss if argument == "loss" else [kw.wiener_loss]
    model.compile(**{"loss": "mse", argument: function})
    evaluate = torch.compile(model.test_step, backend="eager")
    evaluate((x, y, to_tensor(np.ones(4, np.float32))))
    with pytest.raises(ValueError, match="as a function"):
        evaluate((x, y, to_tensor(np.ones((4, 4), np.float32))))


@pytest.mark.slow
def test_example_trains_a_denoiser(run_example):
    psnr = run_example("train_in_pytorch")["psnr"]
    assert psnr["Denoised"] > psnr["Noisy"] + 6
