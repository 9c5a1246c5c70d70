"""Validation of the losses' inputs and options."""

import dataclasses
import inspect

import keras
import numpy as np
import pytest

import keras_wiener as kw
import reference
from frameworks import call_function, to_numpy

FUNCTIONS = [kw.wiener_loss, kw.rayleigh_loss, kw.translation_invariant_loss]


@pytest.mark.parametrize(
    ("y_shape", "x_shape", "options", "message"),
    [
        ((2, 8, 8, 1), (2, 8, 9, 1), {}, r"`y_true`.*\(2, 8, 9, 1\).*\(2, 8, 8, 1\)"),
        ((1, 8, 8, 1), (2, 8, 8, 1), {}, "`y_true`"),
        ((2, 8, 8, 1), (2, 8, 8, 3), {}, "`y_true`"),
        ((2, 28, 28), (2, 28, 28), {}, r"`rank`.*28 channels.*`rank=1`.*`rank=2`"),
        ((2, 3, 8, 8), (2, 3, 8, 8), {}, "channels_first"),
        ((2, 0, 8, 1), (2, 0, 8, 1), {}, "no empty axis"),
        ((8,), (8,), {}, r"`y_pred`.*\(8,\)"),
        ((2, 8), (2, 8), {"rank": 2}, "`rank`.*at most 1"),
        ((2, 8), (2, 8), {"weighting": np.ones(3)}, r"`weighting`.*\(15,\).*\(3,\)"),
        ((2, 8), (2, 8), {"max_lag": (1, 2)}, "`max_lag`"),
    ],
)
def test_invalid_shapes_raise(y_shape, x_shape, options, message):
    with pytest.raises(ValueError, match=message):
        kw.wiener_loss(np.ones(y_shape), np.ones(x_shape), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"prewhitening": -1.0},
        {"prewhitening": float("nan")},
        {"prewhitening": 1.0, "relative_prewhitening": 1.0},
        {"relative_prewhitening": 0},
        {"amplitude_weight": "1"},
        {"detail_weight": -1},
        {"weighting": "laplacian"},
        {"weighting": [1.0, float("inf")]},
        {"direction": "forward"},
        {"data_format": "last"},
        {"scale": 0},
        {"max_lag": 1.5},
        {"window": 7},
        {"rank": 4},
        {"rank": 2.0},
    ],
)
def test_invalid_options_raise_in_the_constructor(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`. Expected .* Received: "):
        kw.WienerLoss(**options)


@pytest.mark.parametrize("call", [*FUNCTIONS, kw.wiener_filter, kw.WienerLoss(), kw.WienerMetric()])
def test_complex_input_raises(call):
    with pytest.raises(ValueError, match=r"`y_pred`.*real.*complex"):
        call(np.ones((2, 8)), np.ones((2, 8), np.complex64))


def test_equivalent_shapes_and_dtypes_give_equal_values():
    y, x = (np.round(a * 100).clip(0) for a in reference.make_pair((2, 8, 9, 1)))
    expected = to_numpy(kw.wiener_loss(y, x))
    for actual in (
        kw.wiener_loss(y[..., 0], x),
        kw.wiener_loss(y.tolist(), keras.Variable(x)),
        kw.wiener_loss(y[:, ::-1], x[:, ::-1].astype(np.uint16)),
        kw.wiener_loss(y[..., 0], x[..., 0], rank=2),
        kw.wiener_loss(y.astype(np.uint8), x.astype(np.uint8)),
        kw.wiener_loss(keras.ops.cast(y, "float16"), keras.ops.cast(x, "bfloat16")),
        kw.wiener_loss(y[:, None, ..., 0], x[:, None, ..., 0], data_format="channels_first"),
    ):
        assert to_numpy(actual).dtype == np.float32
        np.testing.assert_allclose(to_numpy(actual), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "forms",
    [
        (kw.wiener_loss, kw.WienerLoss, kw.WienerMetric),
        (kw.rayleigh_loss, kw.RayleighLoss, kw.RayleighMetric),
        (kw.translation_invariant_loss, kw.TranslationInvariantLoss, kw.TranslationInvariantMetric),
    ],
)
def test_every_form_declares_and_documents_the_same_options(forms):
    for form in forms:
        parameters = inspect.signature(form).parameters
        for field in dataclasses.fields(forms[1]().measure):
            assert parameters[field.name].default == field.default
        for name in parameters:
            assert f"\n    {name}: " in inspect.getdoc(form)
        with pytest.raises(TypeError, match="unexpected keyword argument 'prewhitenning'"):
            form(prewhitenning=1.0)


@pytest.mark.parametrize("function", [*FUNCTIONS, kw.wiener_filter, kw.estimate_shift])
def test_empty_batch_gives_an_empty_result(function):
    empty = np.ones((0, 4, 4, 1), np.float32)
    assert len(call_function(function, empty, empty)) == 0
