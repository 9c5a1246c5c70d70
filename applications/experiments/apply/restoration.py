"""Runs the network of a `compress` or `impute` run on one image, in that image's own units."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_wiener import backend
from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.pipeline import BatchFunction
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.apply.scaling import ScalingLookup
from keras_wiener_applications.experiments.compress.inference import apply_in_tiles
from keras_wiener_applications.experiments.impute.inference import Imputer

type RecordFunction = Callable[[ImageRecord], ImageRecord]


def build_compressor(
    network: keras.Model, get_scaling: ScalingLookup, *, resize: bool
) -> RecordFunction:
    """With `resize`, images are cropped and resized as in training; otherwise they are tiled."""
    _, size, _, channel_count = network.input_shape
    call_network = backend.cache_traces(lambda images: network(images, training=False))

    def compress_record(record: ImageRecord) -> ImageRecord:
        if resize:
            pixels = transforms.fill_padding(transforms.resample_to_square_pixels(record))
            pixels = transforms.fit_square(pixels, size)
            if transforms.can_convert_channels(pixels.shape[-1], channel_count):
                pixels = transforms.convert_channels(pixels, channel_count)
            record = dataclasses.replace(record, pixels=pixels, valid_mask=None, alpha=None)
        scaling = get_scaling(record)

        def compress_images(images: np.ndarray) -> np.ndarray:
            outputs = apply_in_tiles(call_network, scaling.normalize_values(images), size)
            return scaling.restore_values(outputs.astype(images.dtype))

        return _restore_record(record, compress_images, channel_count)

    return compress_record


def build_imputer(network: keras.Model, metrics: dict[str, Any]) -> RecordFunction:
    """Images are never resized, which would mix measured pixels with missing ones."""
    imputer = Imputer.from_metrics(metrics)
    impute_images = backend.cache_traces(
        functools.partial(imputer.impute_images, network),
        dynamic_axes="batch" if imputer.mask_kind == "random" else "spatial",
    )
    return lambda record: _restore_record(record, impute_images, network.input_shape[-1])


def _restore_record(
    record: ImageRecord, restore: BatchFunction, network_channel_count: int
) -> ImageRecord:
    """Keep the image's channels: a gray network takes each in turn, and an RGB one takes gray."""
    pixels, channel_count = record.pixels, record.pixels.shape[-1]
    is_valid = True if record.valid_mask is None else record.valid_mask[..., None]
    filled = transforms.fill_padding(np.where(is_valid, pixels, np.nan))
    if channel_count == network_channel_count:
        restored = np.asarray(restore(filled[None]))[0]
    elif network_channel_count == 1:
        restored = np.asarray(restore(np.moveaxis(filled, -1, 0)[..., None]))
        restored = np.moveaxis(restored[..., 0], 0, -1)
    elif (channel_count, network_channel_count) == (1, 3):
        restored = np.asarray(restore(transforms.convert_channels(filled, 3)[None]))[0]
        is_unchanged = (restored == filled).all(axis=-1, keepdims=True)  # Luma would round these.
        restored = np.where(is_unchanged, filled, transforms.convert_channels(restored, 1))
    else:
        raise UserError(
            f"{record.name} has {channel_count} channels, but the model takes "
            f"{network_channel_count}"
        )
    return dataclasses.replace(record, pixels=np.where(is_valid, restored, pixels))
