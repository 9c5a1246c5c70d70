"""Registers this package's classes and functions for Keras serialization."""

import keras

register_serializable = keras.saving.register_keras_serializable(package="keras_wiener")
