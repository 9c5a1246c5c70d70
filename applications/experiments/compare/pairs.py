"""Pairs the images of two sources, and puts both on the reference's data range."""

import collections
import dataclasses
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.intensity import (
    IntensityModel,
    IntensityStatistics,
    get_encoding,
    infer_pair_gain,
    merge_statistics,
)
from keras_wiener_applications.data.sources import read_source
from keras_wiener_applications.data.spool import ArraySpool
from keras_wiener_applications.errors import UserError


class ImagePair(NamedTuple):
    """Two images on a data range of 1. The reference is NaN where either has padding."""

    name: str
    volume: str
    reference: np.ndarray
    candidate: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Entry:
    name: str
    volume: str
    shape: tuple[int, ...]
    encoding: str
    statistics: IntensityStatistics
    spool_index: int


class PairedSources:
    """Iterates over `ImagePair`s. Two single files are paired in order, anything else by name.

    Attributes:
        intensity: The reference's intensity model.
        notes: The data range, and any conversion of units.
    """

    def __init__(
        self,
        reference: str,
        candidate: str,
        *,
        min_side: int,
        max_pixels: int,
        data_range: float | None,
    ) -> None:
        self._spool = ArraySpool()
        sources = reference, candidate
        references, candidates = (self._read_entries(source, max_pixels) for source in sources)
        if any(map(_is_collection, sources)):
            _validate_partners(references, candidates, candidate)
            _validate_partners(candidates, references, reference)
            self._pairs = [(entry, candidates[stem]) for stem, entry in references.items()]
        elif len(references) == len(candidates):
            self._pairs = list(zip(references.values(), candidates.values(), strict=True))
        else:
            raise UserError(
                f"{reference} holds {len(references)} images and {candidate} {len(candidates)}"
            )
        statistics: dict[Hashable, IntensityStatistics]
        statistics = collections.defaultdict(IntensityStatistics)
        for pair in self._pairs:
            _validate_shapes(*pair, min_side)
            statistics[pair[0].encoding] |= pair[0].statistics
        self.intensity = IntensityModel.from_statistics(statistics, data_range)
        self.notes = [self.intensity.describe_range()]
        self._gains = self._infer_gains()

    def __len__(self) -> int:
        return len(self._pairs)

    def __iter__(self) -> Iterator[ImagePair]:
        for reference, candidate in self._pairs:
            gain = self.intensity.gains[reference.encoding]
            gains = gain, gain * self._gains[reference.encoding, candidate.encoding]
            channel_count = max(reference.shape[-1], candidate.shape[-1])
            first, second = (
                transforms.convert_channels(self._read_pixels(entry, factor), channel_count)
                for entry, factor in zip((reference, candidate), gains, strict=True)
            )
            first = np.where(np.isnan(second), np.nan, first)
            yield ImagePair(reference.name, reference.volume, first, second)

    def _read_pixels(self, entry: _Entry, gain: float) -> np.ndarray:
        pixels = gain * self._spool.read_array(entry.spool_index)
        return self.intensity.data_range.normalize_values(pixels).astype(np.float32)

    def _read_entries(self, source: str, max_pixels: int) -> dict[str, _Entry]:
        entries: dict[str, _Entry] = {}
        for record in map(transforms.detect_padding, read_source(source, max_pixels=max_pixels)):
            if other := entries.get(record.stem):
                raise UserError(f"{source} holds both {other.name} and {record.name}; keep one")
            pixels = transforms.flatten_record(record)
            entries[record.stem] = _Entry(
                record.name,
                record.volume,
                pixels.shape,
                get_encoding(record),
                IntensityStatistics.from_record(record),
                self._spool.append_array(pixels),
            )
        return entries

    def _infer_gains(self) -> dict[tuple[str, str], float]:
        groups, gains = collections.defaultdict(list), {}
        for reference, candidate in self._pairs:
            groups[reference.encoding, candidate.encoding].append((reference, candidate))
        for encodings, pairs in groups.items():
            statistics = [
                merge_statistics(entry.statistics for entry in side)
                for side in zip(*pairs, strict=True)
            ]
            gain = infer_pair_gain(*statistics, is_same_encoding=encodings[0] == encodings[1])
            reference, candidate = pairs[0]
            if gain is None:
                first, second = (f"{side.minimum:g} to {side.maximum:g}" for side in statistics)
                raise UserError(
                    f"the reference {reference.name} ({first}) and the candidate {candidate.name} "
                    f"({second}) are in different units; save both with the same type and range"
                )
            if gain != 1:
                self.notes.append(
                    f"Candidates such as {candidate.name} were multiplied by {gain:g}, to convert "
                    "them to the reference's units."
                )
            gains[encodings] = gain
        return gains


def _is_collection(source: str) -> bool:
    return Path(source).expanduser().is_dir() or source.lower().endswith(".zip")


def _validate_partners(entries: dict[str, _Entry], others: dict[str, _Entry], source: str) -> None:
    if unpaired := entries.keys() - others.keys():
        raise UserError(f"{entries[min(unpaired)].name} has no partner in {source}")


def _validate_shapes(reference: _Entry, candidate: _Entry, min_side: int) -> None:
    can_convert = transforms.can_convert_channels(reference.shape[-1], candidate.shape[-1])
    if reference.shape[:2] != candidate.shape[:2] or not can_convert:
        first, second = (" x ".join(map(str, entry.shape)) for entry in (reference, candidate))
        raise UserError(
            f"the reference {reference.name} is {first} (height, width, channels), but the "
            f"candidate {candidate.name} is {second}"
        )
    if min(reference.shape[:2]) < min_side:
        raise UserError(f"{reference.name} is too small: scores need {min_side} pixels a side")
