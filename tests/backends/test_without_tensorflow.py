"""On JAX and PyTorch, TensorFlow is never imported, and the features that need it say so."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import keras_wiener as kw
from keras_wiener.backend import tensorflow_only

MESSAGE = "needs Keras's TensorFlow backend. Set KERAS_BACKEND=tensorflow"
# None in `sys.modules` makes a package look absent, to `import` and to `find_spec`.
SCRIPT = """
import sys
if sys.argv[1] == "absent":
    sys.modules["tensorflow"] = None
import keras, numpy as np
from keras_wiener import *
y, x = np.random.default_rng(0).random((2, 4, 8, 1), np.float32)
model = keras.Sequential([keras.Input((8, 1)), keras.layers.Dense(1)])
model.compile("sgd", WienerLoss(), metrics=[RayleighMetric(), TranslationInvariantMetric()])
model.fit(x, y, verbose=0)
least_squares_filter(y, x)
print(sys.modules.get("tensorflow"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("state", ["installed", "absent"])
def test_training_does_not_import_tensorflow(state):
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, state], text=True) == "None\n"


@pytest.mark.parametrize(
    "name", ["inverse", "WienerDiffusion", "WienerNeighborsClassifier", "export"]
)
def test_tensorflow_only_attribute_raises(name):
    assert name not in dir(kw)
    with pytest.raises(ImportError, match=MESSAGE):
        getattr(kw, name)


def test_each_module_either_imports_or_names_the_required_backend(monkeypatch):
    def import_package(name):
        for module in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
            if module.name in tensorflow_only.MODULES:
                with pytest.raises(ImportError, match=MESSAGE):
                    importlib.import_module(f"{module.name}.submodule")
            elif not module.ispkg:
                importlib.import_module(module.name)
            elif module.name != "keras_wiener.backend":
                import_package(module.name)

    monkeypatch.setitem(sys.modules, "tensorflow", None)
    import_package("keras_wiener")


def test_command_names_the_required_backend(tmp_path, capsys):
    cli = pytest.importorskip("keras_wiener_applications.cli")
    with pytest.raises(SystemExit, match="1"):
        cli.main(["compress", "--out", str(tmp_path / "run")])
    assert "Set KERAS_BACKEND=tensorflow" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
