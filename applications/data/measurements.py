"""A user's own measurements, as one batch in their own units."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_wiener_applications.data import limits, transforms
from keras_wiener_applications.data.intensity import IntensityStatistics
from keras_wiener_applications.data.sources import read_source
from keras_wiener_applications.errors import UserError, wrap_read_errors

_MAX_VALUES = 4 * limits.MAX_PIXELS
_KSPACE_PROBLEMS = ("mri", "sequence")
_SAMPLE_AXES = {"ct": ("angles", "detectors"), "sequence": ("frames", "height", "width")}


class Measurements(NamedTuple):
    """Each sample's name, the samples with channels last, and the white of integer image files."""

    names: list[str]
    values: np.ndarray
    white_level: float | None = None


def read_measurements(source: str, problem: str) -> Measurements:
    path = Path(source).expanduser()
    if path.suffix.lower() == ".npy":
        return _read_npy(path, problem)
    if problem in _KSPACE_PROBLEMS:
        raise UserError(f"--measurements of {problem} must be complex k-space in a .npy file")
    names: list[str] = []
    images: list[np.ndarray] = []
    value_count, statistics = 0, IntensityStatistics()
    for record in read_source(source):
        if images and record.pixels.shape[:2] != images[0].shape[:2]:
            raise UserError(f"{record.name} and {names[0]} differ in size; pass one at a time")
        value_count += record.pixels.size
        _validate_value_count(source, value_count)
        statistics |= IntensityStatistics.from_record(record)
        names.append(record.name)
        images.append(transforms.fill_padding(transforms.flatten_record(record)))
    channel_count = max(image.shape[-1] for image in images)
    samples = [transforms.convert_channels(image, channel_count) for image in images]
    is_image = problem != "ct" and statistics.is_integer
    white_level = statistics.white_level if is_image else None
    return Measurements(names, np.stack(samples, dtype=np.float32), white_level)


def _read_npy(path: Path, problem: str) -> Measurements:
    with wrap_read_errors(path):
        array = np.lib.format.open_memmap(path, "r")
    _validate_value_count(str(path), array.size)
    axes, is_kspace = _SAMPLE_AXES.get(problem, ("height", "width")), problem in _KSPACE_PROBLEMS
    if array.dtype.kind not in ("c" if is_kspace else "uif"):
        kind = "complex" if is_kspace else "real"
        raise UserError(f"{path} holds {array.dtype}; {problem} needs {kind} numbers")
    extra_axis_count = array.ndim - len(axes)
    if extra_axis_count not in (0, 1, 2) or not array.size:
        raise UserError(
            f"{path} has shape {array.shape}; expected ({', '.join(axes)}), optionally with a "
            "count before it and channels after it"
        )
    has_channels = extra_axis_count == 2 or (extra_axis_count == 1 and array.shape[-1] <= 4)
    samples = array if has_channels else array[..., None]
    samples = samples.reshape(-1, *samples.shape[-1 - len(axes) :])
    samples = np.array(samples, np.complex64 if is_kspace else np.float32)
    limits.validate_finite(str(path), samples)
    return Measurements([f"{path.name}#{index}" for index in range(len(samples))], samples)


def _validate_value_count(source: str, value_count: int) -> None:
    if value_count > _MAX_VALUES:
        raise UserError(f"{source} holds more than {_MAX_VALUES:,} values; split it")
