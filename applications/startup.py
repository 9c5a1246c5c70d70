"""Deferred import of TensorFlow, so that `--help` and input errors do not wait for it."""

import functools
import os
import sys
from pathlib import Path


@functools.cache
def load_tensorflow() -> str:
    """Import TensorFlow and Keras without their log output, and return "GPU" or "CPU"."""
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_SPMM", "1")  # Speeds up `Radon` in graphs.
    # TensorFlow's C++ runtime writes to stderr before it reads the log level.
    sys.stderr.flush()
    stderr_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), 2)
        import keras
        import tensorflow as tf

        has_gpu = bool(tf.config.get_visible_devices("GPU"))
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)
    keras.config.set_image_data_format("channels_last")
    return "GPU" if has_gpu else "CPU"
