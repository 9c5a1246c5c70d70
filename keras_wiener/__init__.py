"""Compare signals by the Wiener filter that maps one onto the other."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_wiener import backend
from keras_wiener.backend import tensorflow_only
from keras_wiener.filters import wiener_filter
from keras_wiener.least_squares import least_squares_filter
from keras_wiener.losses import (
    RayleighLoss,
    TranslationInvariantLoss,
    WienerLoss,
    rayleigh_loss,
    translation_invariant_loss,
    wiener_loss,
)
from keras_wiener.metrics import RayleighMetric, TranslationInvariantMetric, WienerMetric
from keras_wiener.shift import estimate_shift
from keras_wiener.spectral.weightings import Gaussian, Laplace

if TYPE_CHECKING:
    from keras_wiener import inverse
    from keras_wiener.diffusion import WienerDiffusion
    from keras_wiener.neighbors.classifier import WienerNeighborsClassifier
    from keras_wiener.serving import export

__version__ = "0.1.0"

# Imported on first access: they load scikit-learn, TFP or gRPC, which the losses do not need.
_LAZY_EXPORT_MODULES = {
    "WienerDiffusion": "keras_wiener.diffusion",
    "WienerNeighborsClassifier": "keras_wiener.neighbors.classifier",
    "export": "keras_wiener.serving",
}

__all__ = [
    "Gaussian",
    "Laplace",
    "RayleighLoss",
    "RayleighMetric",
    "TranslationInvariantLoss",
    "TranslationInvariantMetric",
    "WienerDiffusion",
    "WienerLoss",
    "WienerMetric",
    "WienerNeighborsClassifier",
    "estimate_shift",
    "export",
    "inverse",
    "least_squares_filter",
    "rayleigh_loss",
    "translation_invariant_loss",
    "wiener_filter",
    "wiener_loss",
]


if backend.NAME == "tensorflow":
    importlib.import_module("keras_wiener.inverse")  # Registers its classes with Keras.
else:
    tensorflow_only.block_imports()
    __all__ = sorted({*__all__} - {*_LAZY_EXPORT_MODULES, "inverse"})


def __getattr__(name: str) -> Any:
    if name == "inverse":
        return importlib.import_module("keras_wiener.inverse")
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_EXPORT_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
