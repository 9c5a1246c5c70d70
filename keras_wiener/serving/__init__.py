"""Exports models, classifiers, samplers and solvers as SavedModels for TF-Serving."""

from keras_wiener.serving.comparison import comparison_service
from keras_wiener.serving.saved_model import export
from keras_wiener.serving.signatures import Endpoint, Input, Service

__all__ = ["Endpoint", "Input", "Service", "comparison_service", "export"]
