"""Reads `.npy` and `.npz` files one image at a time, and never unpickles."""

import dataclasses
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.readers.request import ReadRequest, StreamOpener, read_exactly
from keras_wiener_applications.data.readers.split_names import get_split
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.errors import UserError

_IMAGE_KEYS = ("x", "images", "image", "data")
_LABEL_KEYS = ("y", "labels", "label")
_SUBJECT_KEYS = ("subject", "subjects")
_SPLIT_SUFFIXES = ("", "_train", "_val", "_validation", "_test")
# An axis of at most this length is taken for channels, not for rows or columns.
_MAX_IMPLICIT_CHANNELS = 4
_MAX_COLUMN_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class ArrayLayout:
    """The header of an array of images, and the `SourceFile.metadata` of an `.npy` file."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype

    @property
    def is_single_image(self) -> bool:
        """Whether the array has no axis that counts images."""
        axis_count = len(self.shape)
        return axis_count == 2 or (axis_count == 3 and self.shape[-1] <= _MAX_IMPLICIT_CHANNELS)

    @property
    def is_channels_first(self) -> bool:
        """Whether the axes are `(images, channels, height, width)`."""
        if len(self.shape) != 4 or self.shape[-1] <= _MAX_IMPLICIT_CHANNELS:
            return False
        _, first, middle, last = self.shape
        if first <= _MAX_IMPLICIT_CHANNELS:
            return True
        # Prefer the reading that gives square images, then the one with fewer channels.
        return first != middle and (middle == last or first < last)

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """The shape with an axis that counts images."""
        return (1, *self.shape) if self.is_single_image else self.shape

    @property
    def image_shape(self) -> tuple[int, ...]:
        """`(height, width, channels)` of each image."""
        shape = self.stack_shape[1:]
        return (*shape[1:], shape[0]) if self.is_channels_first else (*shape, 1)[:3]

    @property
    def byte_count(self) -> int:
        """The size of the array's data."""
        return math.prod(self.shape) * self.dtype.itemsize


@dataclasses.dataclass(frozen=True)
class NpzMetadata:
    """The `SourceFile.metadata` of an `.npz` file.

    Attributes:
        layouts: The members that hold images, in the order of their records.
        reopen: Opens the file again, to copy the other members.
    """

    layouts: dict[str, ArrayLayout]
    reopen: StreamOpener


def read_npy(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield each image of the array."""
    name = request.name
    layout = _read_layout(request.stream)
    _validate_layout(name, layout, request.max_pixels)
    file, encoding = SourceFile(name, "npy", layout), PixelEncoding(layout.dtype)
    for index, samples in enumerate(_read_images(name, request.stream, layout)):
        record_name = name if layout.is_single_image else f"{name}#{index}"
        yield encoding.decode_samples(record_name, samples, file)


def read_npz(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield the images under `request.key`, or under a usual key such as `x` or `x_train`."""
    name = request.name
    with zipfile.ZipFile(request.stream) as archive:
        inflated_size = sum(member.file_size for member in archive.infolist())
        limits.validate_byte_count(name, inflated_size, limits.MAX_FILE_BYTES)
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        keys = _select_image_keys(request, archive, members)
        layouts = {members[key]: _read_member_layout(archive, members[key]) for key in keys}
        for key in keys:
            _validate_layout(f"{name}:{key}", layouts[members[key]], request.max_pixels)
        file = SourceFile(name, "npz", NpzMetadata(layouts, request.reopen))
        for key in keys:
            layout = layouts[members[key]]
            encoding, image_count = PixelEncoding(layout.dtype), layout.stack_shape[0]
            labels = _read_column(request, archive, _LABEL_KEYS, key, image_count)
            subjects = _read_column(request, archive, _SUBJECT_KEYS, key, image_count)
            split = get_split(_get_split_suffix(key).removeprefix("_"))
            if request.key is not None and split != "train":
                split = None  # An array that was chosen as the whole source is not held out.
            with archive.open(members[key]) as stream:
                _read_layout(stream)
                for index, samples in enumerate(_read_images(f"{name}:{key}", stream, layout)):
                    record = encoding.decode_samples(f"{name}#{key}-{index}", samples, file)
                    record.split = split
                    if labels:
                        record.label = labels[index]
                    if subjects:
                        record.subject, record.subject_kind = subjects[index], "npz subject"
                    yield record


def _read_layout(stream: IO[bytes]) -> ArrayLayout:
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    return ArrayLayout(*read_header(stream))


def _read_member_layout(archive: zipfile.ZipFile, member: str) -> ArrayLayout:
    with archive.open(member) as stream:
        return _read_layout(stream)


def _reject_pickle(name: str, layout: ArrayLayout) -> None:
    if layout.dtype.hasobject:
        raise UserError(
            f"{name} is a pickled array, which is never loaded; save a numeric or string array"
        )


def _validate_layout(name: str, layout: ArrayLayout, max_pixels: int) -> None:
    _reject_pickle(name, layout)
    if layout.dtype.kind not in "buif":
        raise UserError(f"{name} holds {layout.dtype} values, not real numbers")
    if len(layout.shape) not in (2, 3, 4) or 0 in layout.shape:
        raise UserError(
            f"{name} has shape {layout.shape}; expected (images, height, width), optionally with "
            "channels first or last"
        )
    height, width, channel_count = layout.image_shape
    limits.validate_image_size(name, height, width, channel_count, max_pixels)
    limits.validate_stack_size(name, layout.stack_shape[0], layout.byte_count)


def _read_images(name: str, stream: IO[bytes], layout: ArrayLayout) -> Iterator[np.ndarray]:
    for image in _read_first_axis(name, stream, layout):
        yield np.moveaxis(image, 0, -1) if layout.is_channels_first else image


def _read_first_axis(name: str, stream: IO[bytes], layout: ArrayLayout) -> Iterator[np.ndarray]:
    image_count, *shape = layout.stack_shape
    if layout.is_fortran_order:  # Each image is spread over the whole stream.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            if copy.tell() < layout.byte_count:
                raise UserError(f"{name} is truncated: expected {layout.byte_count:,} bytes")
            stack = np.memmap(copy, layout.dtype, "r", shape=layout.stack_shape, order="F")
            yield from map(np.array, stack)
    else:
        image_size = layout.byte_count // image_count
        for _ in range(image_count):
            yield np.frombuffer(read_exactly(name, stream, image_size), layout.dtype).reshape(shape)


def _select_image_keys(
    request: ReadRequest, archive: zipfile.ZipFile, members: dict[str, str]
) -> list[str]:
    name = request.name
    if request.key is not None:
        if request.key not in members:
            raise UserError(f"{name} has no array {request.key!r}; it has {sorted(members)}")
        return [request.key]
    for stem in _IMAGE_KEYS:
        if keys := [k for suffix in _SPLIT_SUFFIXES for k in members if k.lower() == stem + suffix]:
            return keys
    keys = [key for key in members if len(_read_member_layout(archive, members[key]).shape) > 1]
    if len(keys) != 1 and len(members) != 1:
        raise UserError(f"{name} has arrays {sorted(members)}; choose one as {name}:KEY")
    return keys or list(members)


def _get_split_suffix(key: str) -> str:
    return next((suffix for suffix in _SPLIT_SUFFIXES[1:] if key.lower().endswith(suffix)), "")


def _read_column(
    request: ReadRequest,
    archive: zipfile.ZipFile,
    stems: tuple[str, ...],
    image_key: str,
    image_count: int,
) -> list[str] | None:
    """Return one string per image from the first array under `stems` that holds such values."""
    members = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}
    keys = [stem + _get_split_suffix(image_key) for stem in stems]
    # A key that the user chose may also go with a column that has no suffix.
    fallback_keys = list(stems) if request.key is not None else []
    for key in filter(members.__contains__, keys + fallback_keys):
        name, layout = f"{request.name}:{key}", _read_member_layout(archive, members[key])
        _reject_pickle(name, layout)
        if layout.shape[:1] != (image_count,):
            if key not in keys:
                continue
            raise UserError(
                f"{name} has shape {layout.shape}; expected one entry for each of the "
                f"{image_count} images in {image_key}"
            )
        is_vector = math.prod(layout.shape) == image_count
        # Any other array holds target images or scores.
        if is_vector or (len(layout.shape) == 2 and layout.dtype.kind in "buif"):
            limits.validate_byte_count(name, layout.byte_count, _MAX_COLUMN_BYTES)
            with archive.open(members[key]) as stream:
                values = npy.read_array(stream, allow_pickle=False)
            if is_vector:
                return [_format_entry(value) for value in values.ravel()]
            if ((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all():
                return [str(index) for index in values.argmax(axis=1)]
    return None


def _format_entry(value: np.generic) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
