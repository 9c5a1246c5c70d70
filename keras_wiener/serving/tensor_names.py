"""Names a Keras model's inputs and outputs for a signature."""

import collections
import re
from typing import Any

import keras


def get_tensor_names(structure: Any, symbols: list[keras.KerasTensor], default: str) -> list[str]:
    """Return a unique name for each leaf of `structure`, in the order of `keras.tree.flatten`.

    A leaf is named by its dictionary keys, else by the name that the user gave its layer, else
    `default`. Leaves that would share a name get their index as a suffix.

    Args:
        structure: A model's inputs or outputs, nested in any way.
        symbols: The corresponding symbolic tensors; empty for a subclassed model.
        default: `"inputs"` or `"outputs"`.
    """
    paths = [path for path, _ in keras.tree.flatten_with_path(structure)]
    layer_names = [_get_explicit_name(symbol) for symbol in symbols]
    if len(layer_names) != len(paths):
        layer_names = [None] * len(paths)
    names = [
        "_".join(map(str, path)) if any(isinstance(key, str) for key in path) else name or default
        for path, name in zip(paths, layer_names, strict=True)
    ]
    while len(counts := collections.Counter(names)) < len(names):
        names = [f"{name}_{i}" if counts[name] > 1 else name for i, name in enumerate(names)]
    return names


def _get_explicit_name(symbol: keras.KerasTensor) -> str | None:
    """Return the name of the layer that produced `symbol`, unless Keras generated it.

    A generated name, such as `conv2d_3`, depends on what else the process has built.
    """
    operation = symbol._keras_history.operation
    stem = re.sub(r"_\d+$", "", operation.name).replace("_", "")
    is_generated = stem == type(operation).__name__.replace("_", "").lower()
    return None if is_generated else str(operation.name)
