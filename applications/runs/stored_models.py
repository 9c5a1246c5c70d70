"""Selects and loads the models of a finished run."""

from pathlib import Path
from typing import Any

from keras_wiener_applications import startup
from keras_wiener_applications.errors import UserError, wrap_read_errors


def choose_model(run: Path, metrics: dict[str, Any], name: str | None) -> Path:
    """Return the path of the model `name`; by default of the only model, or else of "wiener"."""
    names = [file.removesuffix(".keras") for file in metrics["files"] if file.endswith(".keras")]
    name = (name or (names[0] if len(names) == 1 else "wiener")).removesuffix(".keras")
    if name not in names:
        raise UserError(f"{run} has no model {name!r}; pass --model with one of {', '.join(names)}")
    return run / f"{name}.keras"


def load_model(path: Path) -> Any:
    """Return the uncompiled Keras model in a `.keras` file."""
    startup.load_tensorflow()
    import keras

    import keras_wiener_applications.models  # noqa: F401 (registers the U-net's layers)

    with wrap_read_errors(path):
        return keras.saving.load_model(path, compile=False)


def load_classifier(path: Path) -> Any:
    """Return the `WienerNeighborsClassifier` in a `.npz` file."""
    startup.load_tensorflow()
    import keras_wiener as kw

    with wrap_read_errors(path):
        return kw.WienerNeighborsClassifier.load(path)
