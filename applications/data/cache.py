"""A data set's prepared images, decoded once and kept on disk."""

import collections
import copy
import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
from tqdm import tqdm

from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.intensity import (
    IntensityModel,
    IntensityRange,
    IntensityStatistics,
    get_encoding,
)
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.data.spool import ArraySpool
from keras_wiener_applications.errors import UserError

_MAX_BATCH_ELEMENTS = 2**19


@dataclasses.dataclass(frozen=True, slots=True)
class ImageInfo:
    """What splitting and scoring need of an `ImageRecord`."""

    name: str
    label: str | None
    subject: str | None
    subject_kind: str | None
    split: str | None
    is_subject_a_file: bool
    volume: str
    encoding: str

    @classmethod
    def from_record(cls, record: ImageRecord) -> Self:
        is_file = record.file is not None and record.subject == record.file.name
        fields = record.name, record.label, record.subject, record.subject_kind, record.split
        return cls(*fields, is_file, record.volume, get_encoding(record))


class ImageCache:
    """Decodes every image before training starts, so that a bad file stops the run early.

    Args:
        records: The source.
        prepare: Resizes a batch of equally shaped images, in their own units, to the one height
            and width of the data set. NaN marks padding.
        data_range: The user's override of the range on which scores are taken.

    Attributes:
        shape: The height, width and channel count of every image that is read.
        images: The metadata of each image.
        intensity: The data set's scaling and data range.
        fingerprint: A hash of everything that training depends on.
    """

    def __init__(
        self,
        records: Iterable[ImageRecord],
        prepare: Callable[[list[np.ndarray]], Iterable[np.ndarray]],
        data_range: float | None = None,
    ) -> None:
        self._spool = ArraySpool()
        self._statistics: dict[Hashable, IntensityStatistics]
        self._statistics = collections.defaultdict(IntensityStatistics)
        self.images: list[ImageInfo] = []
        self.shape = (0, 0, 0)
        digest = hashlib.sha256()
        for batch in batch_by_shape(self._register_records(records), lambda x: x.shape):
            for pixels in prepare(batch):
                self._update_shape(pixels.shape, self._spool.append_array(pixels))
                digest.update(pixels.tobytes())
        if not self.images:
            raise UserError("the data holds no image with any content")
        digest.update(repr(self.images).encode())
        self.fingerprint = digest.hexdigest()
        self.intensity = IntensityModel.from_statistics(self._statistics, data_range)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labels(self) -> list[str | None]:
        return [image.label for image in self.images]

    def read_images(
        self, indices: Sequence[int] | np.ndarray, padding_value: float = 0.0
    ) -> np.ndarray:
        """Return float32 images, scaled into [0, 1]. Gray is repeated if any image is RGB."""
        batch = np.empty((len(indices), *self.shape), np.float32)
        for row, index in zip(batch, indices, strict=True):
            gain = self.intensity.gains[self.images[index].encoding]
            row[:] = self.intensity.scaling.normalize_values(gain * self._spool.read_array(index))
        batch[np.isnan(batch)] = padding_value
        return batch

    def map_images(self, function: Callable[[np.ndarray], np.ndarray], origin: str) -> ImageCache:
        """Return a copy that holds `function` of each batch, on a data range of 1."""
        mapped, unit_range = copy.copy(self), IntensityRange(0.0, 1.0)
        gains = dict.fromkeys(self.intensity.gains, 1.0)
        mapped._spool = ArraySpool()
        mapped.intensity = IntensityModel(unit_range, unit_range, origin, gains)
        for batch in self.iter_batches(padding_value=np.nan):
            for image in np.where(np.isnan(batch), np.nan, function(np.nan_to_num(batch))):
                mapped._spool.append_array(image)
        return mapped

    def iter_batches(self, padding_value: float = 0.0) -> Iterator[np.ndarray]:
        batch_size = max(_MAX_BATCH_ELEMENTS // int(np.prod(self.shape)), 1)
        for indices in itertools.batched(range(len(self)), batch_size, strict=False):
            yield self.read_images(indices, padding_value)

    def _register_records(self, records: Iterable[ImageRecord]) -> Iterator[np.ndarray]:
        for record in tqdm(records, "Reading", unit=" images", leave=False, disable=None):
            self.images.append(ImageInfo.from_record(record))
            self._statistics[get_encoding(record)] |= IntensityStatistics.from_record(record)
            yield transforms.resample_to_square_pixels(record)

    def _update_shape(self, shape: tuple[int, ...], index: int) -> None:
        height, width, channel_count = shape
        if index and not transforms.can_convert_channels(channel_count, self.shape[2]):
            raise UserError(
                f"{self.images[index].name} has {channel_count} channels, but the images before "
                f"it have {self.shape[2]}"
            )
        self.shape = (height, width, max(self.shape[2], channel_count))


def batch_by_shape[T](
    items: Iterable[T], get_shape: Callable[[T], tuple[int, ...]]
) -> Iterator[list[T]]:
    """Group consecutive items of one shape, since a call costs more than a small image does."""
    for shape, group in itertools.groupby(items, get_shape):
        batch_size = max(_MAX_BATCH_ELEMENTS // int(np.prod(shape)), 1)
        yield from map(list, itertools.batched(group, batch_size, strict=False))
