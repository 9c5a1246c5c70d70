"""Reads NIfTI-1 and NIfTI-2 volumes as upright sagittal slices."""

import dataclasses
import gzip
import math
import os
from collections.abc import Iterator
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.readers.encoding import PixelEncoding
from keras_wiener_applications.data.readers.request import ReadRequest, read_exactly
from keras_wiener_applications.data.record import ImageRecord, SourceFile

_NIFTI2_HEADER_SIZE = 540


@dataclasses.dataclass(frozen=True)
class NiftiMetadata:
    """The `SourceFile.metadata` of a NIfTI file.

    Attributes:
        header: The nibabel header.
        encoding: How each channel is stored.
        axes: The stored axes along which slices, rows and columns run.
        steps: For each of `axes`, 1 if it is read forward and -1 if backward.
        slice_index: The index of the only slice that was read; None if all were.
    """

    header: Any
    encoding: PixelEncoding
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    slice_index: int | None

    def as_slices(self, buffer: bytes | bytearray, shape: tuple[int, ...]) -> np.ndarray:
        """Return a `(slices, height, width, channels)` view of one stored volume."""
        samples = np.frombuffer(buffer, self.encoding.dtype).reshape(*shape[::-1], -1)
        samples = samples.transpose(*(2 - axis for axis in self.axes), 3)
        return samples[tuple(slice(None, None, step) for step in self.steps)]


def get_volume_shape(header: Any) -> tuple[int, ...]:
    """Return the lengths of the three spatial axes."""
    return (*header.get_data_shape(), 1, 1)[:3]


def read_nifti(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield the sagittal slices from left to right, upright and with the nose to the left."""
    name = request.name
    is_gzipped = name.lower().endswith(".gz")
    stream: Any = gzip.GzipFile(fileobj=request.stream) if is_gzipped else request.stream
    header = _read_header(name, stream)
    shape, encoding = get_volume_shape(header), _build_encoding(header)
    axes, steps, voxel_size = _orient_axes(header)
    slice_count, height, width = (shape[axis] for axis in axes)
    voxel_bytes = header.get_data_dtype().itemsize
    volume_bytes = math.prod(shape) * voxel_bytes
    is_middle = request.slices == "middle"
    volume_count = 1 if is_middle else math.prod(header.get_data_shape()[3:])
    indices = [slice_count // 2] if is_middle else range(slice_count)
    frame_count = volume_count * len(indices)
    request.validate_image_size(height, width, voxel_bytes // encoding.dtype.itemsize)
    limits.validate_stack_size(name, volume_count * slice_count, volume_count * volume_bytes)
    limits.validate_byte_count(f"one volume of {name}", volume_bytes, limits.MAX_BUFFER_BYTES)

    metadata = NiftiMetadata(header, encoding, axes, steps, indices[0] if is_middle else None)
    file = SourceFile(name, "nifti", metadata)
    spacing = float(voxel_size[axes[1]]), float(voxel_size[axes[2]])
    stream.seek(max(header.get_data_offset(), header.single_vox_offset))
    if is_middle and axes[0] == 2:  # The slice is contiguous, so the others need not be read.
        slice_bytes = volume_bytes // slice_count
        stream.seek(range(slice_count)[:: steps[0]][indices[0]] * slice_bytes, os.SEEK_CUR)
        shape, volume_bytes, indices = (*shape[:2], 1), slice_bytes, [0]
    for volume_index in range(volume_count):
        # A slice may be spread over its whole volume, and gzip cannot seek, so read it all once.
        slices = metadata.as_slices(read_exactly(name, stream, volume_bytes), shape)
        for frame_index, index in enumerate(indices, volume_index * len(indices)):
            frame_name = request.format_frame_name(frame_index, frame_count)
            record = encoding.decode_samples(frame_name, slices[index], file, spacing)
            if frame_count > 1:
                record.subject, record.subject_kind = name, "NIfTI volume"
            yield record


def _read_header(name: str, stream: Any) -> Any:
    size_field = stream.read(4)
    sizes = {int.from_bytes(size_field, "little"), int.from_bytes(size_field, "big")}
    header_class = nibabel.Nifti2Header if _NIFTI2_HEADER_SIZE in sizes else nibabel.Nifti1Header
    stream.seek(0)
    fixed_part = read_exactly(name, stream, header_class.sizeof_hdr)
    data_offset = header_class(fixed_part, check=False).get_data_offset()
    limits.validate_byte_count(f"the header of {name}", data_offset, limits.MAX_METADATA_BYTES)
    stream.seek(0)
    return header_class.from_fileobj(stream)


def _build_encoding(header: Any) -> PixelEncoding:
    dtype = header.get_data_dtype()
    if dtype.names:  # RGB or RGBA, to which scale factors do not apply.
        return PixelEncoding(np.dtype(np.uint8), alpha_index=3 if len(dtype.names) == 4 else None)
    if dtype.kind == "c":
        dtype = np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")
    slope, intercept = header.get_slope_inter()
    return PixelEncoding(dtype, slope=slope or 1.0, intercept=intercept or 0.0)


def _orient_axes(header: Any) -> tuple[tuple[int, ...], tuple[int, ...], np.ndarray]:
    """Return `NiftiMetadata.axes`, `NiftiMetadata.steps` and the voxel size."""
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        # A single slice often has no thickness; the in-plane directions still hold.
        affine = _fill_affine(affine)
    orientation = nibabel.io_orientation(affine).astype(int)
    right, anterior, superior = np.argsort(orientation[:, 0]).tolist()
    shape = get_volume_shape(header)
    # A file of one slice is read as that slice, whatever its plane.
    slice_axis = next((axis for axis in (right, anterior, superior) if shape[axis] == 1), right)
    axes = (slice_axis, *(axis for axis in (superior, anterior, right) if axis != slice_axis))
    steps = orientation[list(axes), 1] * (1, -1, -1)
    return axes, tuple(steps.tolist()), voxel_sizes(affine)


def _fill_affine(affine: np.ndarray) -> np.ndarray:
    """Replace a zero column by the normal of the other two, or else assume the Analyze axes."""
    affine = np.nan_to_num(affine, posinf=0, neginf=0)
    directions = affine[:3, :3].T
    for axis in np.flatnonzero(~directions.any(axis=1)):
        directions[axis] = np.cross(directions[axis - 2], directions[axis - 1])
    return affine if np.linalg.matrix_rank(directions) == 3 else np.diag([-1.0, 1, 1, 1])
