"""Downloads and reads pretrained weights, and has the operations that the networks share."""

import dataclasses
import hashlib
import importlib.util
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import numpy as np
import tensorflow as tf

from keras_wiener_applications.errors import UserError, wrap_read_errors
from keras_wiener_applications.evaluation import torch_checkpoint

_EXTRA_MODULES = ("huggingface_hub", "safetensors", "pooch")


@dataclasses.dataclass(frozen=True)
class PublishedWeights:
    """A published weights file.

    Attributes:
        location: A URL, or the name of a Hugging Face repository that has a `model.safetensors`.
        sha256: The file's checksum.
    """

    location: str
    sha256: str

    def fetch_file(self) -> Path:
        """Return the path of the verified file, which is downloaded to a cache on first use."""
        validate_extra_installed()
        import huggingface_hub
        import pooch

        try:
            if "://" in self.location:
                cache, show_progress = pooch.os_cache("keras-wiener"), sys.stderr.isatty()
                return Path(
                    pooch.retrieve(
                        self.location,
                        f"sha256:{self.sha256}",
                        path=cache,
                        progressbar=show_progress,
                    )
                )
            path = Path(huggingface_hub.hf_hub_download(self.location, "model.safetensors"))
        except Exception as error:  # The two clients share no exception type.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"cannot download {self.location}: {cause}. --lpips-heads, --vgg-weights "
                "and --alex-weights take local files"
            ) from error
        self.verify_file(path)
        return path

    def verify_file(self, path: Path) -> None:
        """Raise a `UserError` unless `path` has this file's checksum."""
        if (checksum := compute_sha256(path)) != self.sha256:
            raise UserError(
                f"{path} has the SHA-256 {checksum}, but {self.location} should have {self.sha256}"
            )


def validate_extra_installed() -> None:
    """Raise a `UserError` unless the `perceptual` extra is installed."""
    if missing := [name for name in _EXTRA_MODULES if importlib.util.find_spec(name) is None]:
        raise UserError(
            f"LPIPS and FID need {', '.join(missing)}; in the keras_wiener checkout, run "
            'pip install ".[perceptual]"'
        )


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file."""
    with wrap_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_weights(path: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Return the tensors of a safetensors or PyTorch file that are among `names`, or else all."""
    validate_extra_installed()
    import safetensors

    with wrap_read_errors(path):
        if torch_checkpoint.is_checkpoint(path):
            return torch_checkpoint.read_tensors(path, names)
        with safetensors.safe_open(path, "numpy") as file:
            stored_names = file.keys()
            return {
                name: file.get_tensor(name)
                for name in stored_names
                if names is None or name in names
            }


def validate_channel_count(channel_count: int) -> None:
    """Raise a `UserError` unless images with `channel_count` channels are gray or RGB."""
    if channel_count not in (1, 3):
        raise UserError(
            f"LPIPS and FID need gray or RGB images, but these have {channel_count} channels; "
            "leave out --perceptual"
        )


def convert_to_rgb(images: np.ndarray) -> np.ndarray:
    """Return channels-last gray or RGB images as float32 RGB."""
    validate_channel_count(images.shape[-1])
    return np.broadcast_to(np.asarray(images, np.float32), (*images.shape[:-1], 3))


def apply_convolution(
    features: tf.Tensor,
    kernel: np.ndarray,
    bias: np.ndarray,
    stride: int,
    padding: Literal["SAME", "VALID"] | list[list[int]],
) -> tf.Tensor:
    """Apply an `(outputs, inputs, height, width)` kernel, its bias and a ReLU."""
    filters = np.ascontiguousarray(kernel.transpose(2, 3, 1, 0))
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(features, filters, stride, padding), bias))
