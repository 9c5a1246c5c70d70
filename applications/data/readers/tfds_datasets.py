"""Reads data sets from tensorflow-datasets."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_wiener_applications import startup
from keras_wiener_applications.data import limits
from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.readers.split_names import get_split
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError, wrap_read_errors

# tensorflow-datasets itself retries an unreachable host for minutes.
TIMEOUT_SECONDS = 5.0
_MISSING_LABEL = "-1"


def read_tfds(name: str, max_pixels: int) -> Iterator[ImageRecord]:
    """Yield the `image` feature of a data set in `TFDS_DATA_DIR`, downloading it if absent."""
    startup.load_tensorflow()
    import tensorflow_datasets as tfds

    source = f"tfds:{name}"
    with wrap_read_errors(source):
        try:
            builder = tfds.core.read_only_builder.builder_from_files(name)
        except tfds.core.DatasetNotFoundError:
            # Raises for a misspelled name, which `tfds.builder` would search for online.
            tfds.core.registered.imported_builder_cls(re.split("[/:]", name)[0])
            builder = tfds.builder(name)
            _require_reachable_host(source, builder)
            builder.download_and_prepare()
        features = builder.info.features
        if "image" not in features:
            raise UserError(f"{source} has no `image` feature; it has {sorted(features)}")
        # A variable length is None here, and is checked for each image below.
        _validate_shape(source, features["image"].shape, max_pixels)
        encoding = PixelEncoding(np.dtype(features["image"].np_dtype))
        for split in sorted(builder.info.splits):
            for index, example in enumerate(tfds.as_numpy(builder.as_dataset(split=split))):
                _validate_shape(source, example["image"].shape, max_pixels)
                record = encoding.decode_samples(f"{split}#{index}", example["image"], None)
                label = example.get("label", _MISSING_LABEL)
                label = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
                record.label = None if label == _MISSING_LABEL else label
                record.split = get_split(split)
                yield record


def _validate_shape(source: str, shape: tuple[int | None, ...], max_pixels: int) -> None:
    if len(shape) not in (2, 3):
        raise UserError(f"{source} has images of shape {shape}; expected (height, width, channels)")
    height, width, channel_count = (length or 1 for length in (*shape, 1)[:3])
    limits.validate_image_size(source, height, width, channel_count, max_pixels)


def _require_reachable_host(source: str, builder: Any) -> None:
    import requests

    manual_directory = Path(builder.data_dir_root, "downloads", "manual")
    if not builder.url_infos or any(manual_directory.glob("*")):
        return
    url = next(iter(builder.url_infos))
    try:
        requests.head(url, timeout=TIMEOUT_SECONDS)
    except requests.RequestException as error:
        raise UserError(
            f"{source} is not in {builder.data_dir_root} and cannot be downloaded: "
            f"{url} is unreachable"
        ) from error
