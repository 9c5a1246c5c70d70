"""Selects the tests of the active Keras backend, and holds the fixtures that they share."""

import os
import runpy
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# Setting the variable overrides a backend in ~/.keras/keras.json, also in subprocesses.
BACKEND = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
SHARED_TESTS = [
    "backends",
    "spectral",
    "test_filters.py",
    "test_import.py",
    "test_keras_contract.py",
    "test_loss_arguments.py",
    "test_losses.py",
]

collect_ignore = [
    f"backends/test_{name}.py" for name in ("tensorflow", "jax", "torch") if name != BACKEND
]
if BACKEND == "tensorflow":
    collect_ignore.append("backends/test_without_tensorflow.py")
else:
    collect_ignore += [path.name for path in TESTS.iterdir() if path.name not in SHARED_TESTS]

# Several test processes may share a GPU, and JAX would reserve most of its memory for the first.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Run a script of examples/, check that it saved a figure, and return its global variables."""
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)

    def run_script(name):
        variables = runpy.run_path(str(TESTS.parent / "examples" / f"{name}.py"))
        assert plt.imread(f"{name}.png").std() > 0.1
        return variables

    yield run_script
    plt.close("all")
