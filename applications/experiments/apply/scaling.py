"""Chooses the map from a new source's units to those of a stored network."""

import collections
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from keras_wiener_applications.data.intensity import (
    IntensityRange,
    IntensityStatistics,
    ScalingRule,
    get_encoding,
)
from keras_wiener_applications.data.record import ImageRecord

type ScalingLookup = Callable[[ImageRecord], IntensityRange]


def resolve_scaling(config: Mapping[str, Any], records: Iterable[ImageRecord]) -> ScalingLookup:
    """Return the scaling of each of `records`, given the `scaling` that a run stored."""
    is_by_file = config["rule"] == ScalingRule.FILE_TYPE
    get_key = _get_file_key if is_by_file else get_encoding
    statistics: dict[Hashable, IntensityStatistics] = collections.defaultdict(IntensityStatistics)
    for record in records:
        statistics[get_key(record)] |= IntensityStatistics.from_record(record)

    def get_scaling(record: ImageRecord) -> IntensityRange:
        own = statistics[get_key(record)]
        return _scale_by_file_type(record, own) if is_by_file else _scale_like_run(config, own)

    return get_scaling


def _scale_like_run(config: Mapping[str, Any], statistics: IntensityStatistics) -> IntensityRange:
    """Keep the run's map for data in its units, extended so that the network clips nothing."""
    if config["rule"] == ScalingRule.DATA_SET and not statistics.nominal_range:
        stored = IntensityRange(config["low"], config["high"])
        if statistics.has_units_of(max(abs(stored.low), abs(stored.high))):
            return stored.extend_to(statistics.minimum, statistics.maximum)
    return statistics.estimate_scaling()


def _is_array_file(record: ImageRecord) -> bool:
    return record.file is not None and record.file.format in ("npy", "npz")


def _get_file_key(record: ImageRecord) -> str:
    return record.file.name if record.file and _is_array_file(record) else record.name


def _scale_by_file_type(record: ImageRecord, statistics: IntensityStatistics) -> IntensityRange:
    """The scaling with which runs of format version 1 were trained."""
    low, high = statistics.minimum, statistics.maximum
    file_format = record.file.format if record.file else None
    if file_format == "nifti" or (file_format == "dicom" and record.pixels.shape[-1] == 1):
        return IntensityRange(low, high)
    if record.nominal_range:
        return IntensityRange(*record.nominal_range)
    if record.dtype == "uint16":
        return IntensityRange(0, 65535)
    if low >= 0 and high <= 1:
        return IntensityRange(0, 1)
    is_8_bit = _is_array_file(record) and statistics.is_integer and low >= 0 and high <= 255
    return IntensityRange(0, 255) if is_8_bit else IntensityRange(low, high)
