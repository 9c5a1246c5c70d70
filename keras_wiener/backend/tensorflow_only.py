"""Rejects imports of the features that need TensorFlow when Keras runs on another backend."""

import importlib.abc
import sys
from typing import Any, override

from keras_wiener.backend.common import NAME

MODULES = tuple(
    f"keras_wiener.{name}"
    for name in ("diffusion", "image_quality", "inverse", "neighbors", "serving")
)


class _ImportBlocker(importlib.abc.MetaPathFinder):
    """Raises before a module's first line, which would import TensorFlow or fail to find it."""

    @override
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> None:
        if fullname in MODULES:
            raise ImportError(
                f"{fullname} needs Keras's TensorFlow backend. Set KERAS_BACKEND=tensorflow before "
                "importing Keras. The filters, losses and metrics run on every backend. "
                f"Received: backend {NAME!r}",
                name=fullname,
            )


def block_imports() -> None:
    """Make each import of one of `MODULES`, or of its submodules, raise `ImportError`."""
    sys.meta_path.insert(0, _ImportBlocker())
