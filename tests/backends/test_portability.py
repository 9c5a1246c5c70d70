"""What crosses from one backend to another, observed in a process per other backend."""

import importlib.util
import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import frameworks
import keras_wiener as kw
import reference

pytestmark = pytest.mark.slow

OTHER_BACKENDS = [
    name
    for name in ("tensorflow", "jax", "torch")
    if name != frameworks.NAME and importlib.util.find_spec(name)
]
SCRIPT = """
import importlib, json, sys, keras, numpy as np
import keras_wiener as kw

@keras.saving.register_keras_serializable(package="tests")
def compute_cone_weights(lags):
    return 1 / (1 + keras.ops.norm(lags, axis=-1))

model = keras.saving.load_model("model.keras")
with np.load("data.npz") as data:
    x, y = data["x"], data["y"]
report = {"scores": model.evaluate(x, y, verbose=0, return_dict=True), "errors": []}
model.fit(x, y, verbose=0, shuffle=False)
report["kernel"] = model.get_weights()[0].tolist()

module, function = {
    "tensorflow": ("tensorflow", "constant"), "jax": ("jax.numpy", "array"),
    "torch": ("torch.nn", "Parameter"),
}[sys.argv[1]]
value = importlib.import_module("torch").tensor(x) if sys.argv[1] == "torch" else x
foreign = getattr(importlib.import_module(module), function)(value)
for call in (kw.WienerLoss(), kw.WienerMetric(), kw.rayleigh_loss, kw.estimate_shift):
    try:
        call(y, foreign)
    except ValueError as error:
        report["errors"].append(str(error))
print(json.dumps(report))
"""


@keras.saving.register_keras_serializable(package="tests")
def compute_cone_weights(lags):
    return 1 / (1 + keras.ops.norm(lags, axis=-1))


@pytest.mark.parametrize("backend_name", OTHER_BACKENDS or [frameworks.NAME])
def test_keras_file_moves_to_another_backend_but_a_tensor_does_not(backend_name, tmp_path):
    y, x = reference.make_pair((4, 8, 8, 1))
    np.savez(tmp_path / "data.npz", x=x, y=y)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(1, 3, padding="same")])
    metrics = [
        kw.WienerMetric(weighting=np.arange(25.0).reshape(5, 5), max_lag=2, prewhitening=2.0),
        kw.WienerMetric(weighting=compute_cone_weights, name="cone"),
        kw.RayleighMetric(weighting=kw.Gaussian(width=2)),
        kw.TranslationInvariantMetric(),
        kw.wiener_loss,
    ]
    loss = kw.WienerLoss(weighting=kw.Laplace(width=3), window=(4, 6))
    # On PyTorch, Keras stores Adam as a class that runs on no other backend, unlike Lamb.
    optimizer_class = keras.optimizers.Lamb if frameworks.NAME == "torch" else keras.optimizers.Adam
    model.compile(optimizer_class(0.03), loss, metrics=metrics)
    model.fit(x, y, verbose=0, shuffle=False)
    model.save(tmp_path / "model.keras")

    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, frameworks.NAME],
        cwd=tmp_path,
        env=os.environ | {"KERAS_BACKEND": backend_name},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    scores = model.evaluate(x, y, verbose=0, return_dict=True)
    assert report["scores"] == pytest.approx(scores, rel=1e-4)
    model.fit(x, y, verbose=0, shuffle=False)
    np.testing.assert_allclose(report["kernel"], model.get_weights()[0], atol=1e-4)
    advice = f"set KERAS_BACKEND={frameworks.NAME} before"
    assert sum(advice in error for error in report["errors"]) == 4 * (
        backend_name in OTHER_BACKENDS
    )
