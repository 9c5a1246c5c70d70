"""The side effects of `import keras_wiener`, observed in a new process."""

import json
import os
import subprocess
import sys

import keras
import pytest

pytestmark = pytest.mark.slow

# Keras imports scikit-learn itself, so `sys.modules` alone cannot show that we import it too.
SCRIPT = """
import builtins, json, os, sys, keras
requested, original_import = set(), builtins.__import__
def record_import(name, *args, **kwargs):
    requested.add(name)
    return original_import(name, *args, **kwargs)
builtins.__import__ = record_import
modules, environment = set(sys.modules), set(os.environ.items())
import keras_wiener
print(json.dumps({
    "modules": sorted(requested | (set(sys.modules) - modules)),
    "environment_changes": sorted(environment ^ set(os.environ.items())),
}))
"""


@pytest.fixture(scope="module")
def import_effects():
    # This process has imported the package, so its environment would hide a repeated change.
    variables = {"PATH": os.defpath, "KERAS_BACKEND": keras.config.backend()}
    script = f"import os; os.environ.clear(); os.environ.update({variables})\n{SCRIPT}"
    return json.loads(subprocess.check_output([sys.executable, "-c", script], text=True))


def test_import_loads_no_optional_library(import_effects):
    packages = {name.partition(".")[0] for name in import_effects["modules"]}
    optional = {"tensorflow_probability", "tensorflow_datasets", "tensorflow_serving", "sklearn"}
    assert "keras_wiener" in packages
    assert not optional & packages


def test_import_changes_no_environment_variable(import_effects):
    assert import_effects["environment_changes"] == []


def test_import_loads_no_private_xla_module(import_effects):
    modules = import_effects["modules"]
    assert [name for name in modules if name.startswith("tensorflow.compiler")] == []


def test_unsupported_backend_raises():
    script = "import keras; keras.config.backend = lambda: 'openvino'; import keras_wiener"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Set KERAS_BACKEND to tensorflow, jax or torch" in process.stderr
