"""Reads every full-resolution plane of a TIFF file."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.readers.encoding import (
    PixelEncoding,
    compute_max_sample,
    reduce_palette_depth,
)
from keras_wiener_applications.data.readers.pillow_formats import (
    MILLIMETERS_PER_INCH,
    compute_spacing,
)
from keras_wiener_applications.data.readers.request import ReadRequest
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.errors import UserError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PHOTOMETRIC_TAG, _ORIENTATION_TAG, _NO_DATA_TAG = 262, 274, 42113
_RESOLUTION_TAGS = (282, 283)
_IMAGEJ_TAGS = (50838, 50839)
_COPIED_TAGS = (
    _ORIENTATION_TAG,
    *(33550, 33922, 34264, 34735, 34736, 34737, 42112, _NO_DATA_TAG),  # GeoTIFF and GDAL
    *_IMAGEJ_TAGS,
)
_MILLIMETERS_PER_UNIT = {RESUNIT.INCH: MILLIMETERS_PER_INCH, RESUNIT.CENTIMETER: 10.0}
# The color spaces that are converted to RGB, with their number of channels.
_CONVERTED_CHANNELS = {
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.SEPARATED: 4,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
}
_MAX_SPOOLED_BYTES = 2**26


@dataclasses.dataclass
class PlaneGroup:
    """Consecutive planes that are stored alike.

    Attributes:
        encoding: How the samples are stored, after any conversion to RGB.
        shape: `(height, width, samples)` of each plane, likewise.
        spacing: The distance between rows and between columns.
        options: The arguments of `TiffWriter.write` that reproduce the layout and the tags.
        plane_count: The number of planes.
    """

    encoding: PixelEncoding
    shape: tuple[int, int, int]
    spacing: tuple[float, float]
    options: dict[str, Any]
    plane_count: int = 0


@dataclasses.dataclass(frozen=True)
class TiffMetadata:
    """The `SourceFile.metadata` of a TIFF file."""

    groups: list[PlaneGroup]
    byte_order: Any
    is_bigtiff: bool


def read_tiff(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield each plane in file order, without overviews, thumbnails and masks."""
    with _open_tiff(request) as tiff:
        directories, groups = _scan_directories(request, tiff)
        frame_count = sum(group.plane_count for group in groups)
        file = SourceFile(
            request.name, "tiff", TiffMetadata(groups, tiff.byteorder, tiff.is_bigtiff)
        )
        frame_index = 0
        for page_index, plane_count, group in directories:
            page = tiff.pages.get(page_index)
            for samples in _read_planes(tiff, page, plane_count):
                name = request.format_frame_name(frame_index, frame_count)
                samples = _convert_to_rgb(page, samples) if _needs_conversion(page) else samples
                record = group.encoding.decode_samples(name, samples, file, group.spacing)
                if frame_count > 1:
                    record.subject, record.subject_kind = request.name, "TIFF stack"
                frame_index += 1
                yield record


@contextlib.contextmanager
def _open_tiff(request: ReadRequest) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        stream: Any = request.stream
        if request.inflated_size:
            if request.inflated_size > _MAX_SPOOLED_BYTES:  # Check the header before using disk.
                with tifffile.TiffFile(stream, name="", size=request.inflated_size) as tiff:
                    _validate_page(request, tiff.pages.first)
                stream.seek(0)
            # Every backward seek would inflate a zip member again from its start.
            stream = stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_SPOOLED_BYTES))
            shutil.copyfileobj(request.stream, stream)
            stream.seek(0)
        yield stack.enter_context(tifffile.TiffFile(stream, name=request.name))


def _validate_page(request: ReadRequest, page: Any) -> None:
    request.validate_image_size(page.imagelength, page.imagewidth, page.samplesperpixel)
    if page.is_tiled:  # A tile is decoded whole, even if it is larger than the image.
        request.validate_image_size(page.tilelength, page.tilewidth * page.tiledepth)
    limits.validate_byte_count(request.name, page.nbytes, limits.MAX_BUFFER_BYTES)
    if page.dtype is None or page.dtype.kind not in "buif":
        raise UserError(f"{request.name} holds {page.dtype or 'unknown'} values, not real numbers")


def _scan_directories(
    request: ReadRequest, tiff: Any
) -> tuple[list[tuple[int, int, PlaneGroup]], list[PlaneGroup]]:
    """Check every header. Return each image directory's index, plane count and group."""
    _validate_chain(request.name, tiff)
    stack_lengths = _find_single_directory_stacks(tiff)
    directories: list[tuple[int, int, PlaneGroup]] = []
    groups: list[PlaneGroup] = []
    previous_key, byte_count = None, 0
    for index in range(len(tiff.pages)):
        page = tiff.pages.get(index)
        if (page.is_reduced or page.is_mask) and len(tiff.pages) > 1:
            continue
        _validate_page(request, page)
        key = page.hash, page.resolution, page.tags.valueof(_ORIENTATION_TAG)
        if key != previous_key or (page.description and not tiff.is_imagej):
            groups.append(_describe_page(page, is_truncated=page.offset in stack_lengths))
        plane_count = stack_lengths.get(page.offset, page.imagedepth)
        groups[-1].plane_count += plane_count
        directories.append((index, plane_count, groups[-1]))
        previous_key = key
        byte_count += page.nbytes // page.imagedepth * plane_count
    frame_count = sum(group.plane_count for group in groups)
    limits.validate_stack_size(request.name, frame_count, byte_count)
    declared_count = (tiff.imagej_metadata or {}).get("images", 0)
    if frame_count == 1 and declared_count > tiff.pages.first.samplesperpixel:
        raise UserError(
            f"{request.name} is truncated: it lacks some of its {declared_count} images"
        )
    return directories, groups


def _validate_chain(name: str, tiff: Any) -> None:
    """Raise if the last directory points to another: tifffile only logs the missing pages."""
    if len(tiff.pages) > 0:
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if not any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            return
    raise UserError(f"{name} is truncated or corrupt after {len(tiff.pages)} pages")


def _find_single_directory_stacks(tiff: Any) -> dict[int, int]:
    """Return the plane count of each stack that has one directory, by the directory's offset."""
    first = tiff.pages.first
    is_declared = tiff.is_shaped and '"truncated": true' in first.shaped_description
    if not (is_declared or ((tiff.is_imagej or tiff.is_stk) and len(tiff.pages) == 1)):
        return {}
    return {
        series.keyframe.offset: series.size // series.keyframe.size
        for series in tiff.series
        if series.is_truncated
    }


def _read_planes(tiff: Any, page: Any, plane_count: int) -> Iterator[np.ndarray]:
    """Yield `(height, width, samples)` arrays."""
    for index in range(plane_count // page.imagedepth):
        if index == 0:
            block = page.asarray(squeeze=False)
        else:  # The planes of a single-directory stack follow the first, uncompressed.
            tiff.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
            block = tiff.filehandle.read_array(page.dtype.newbyteorder(tiff.byteorder), page.size)
        # The axes are separate samples, depth, height, width and interleaved samples.
        block = np.moveaxis(block.reshape(page.shaped), 0, -1)
        yield from block.reshape(*block.shape[:3], -1)


def _needs_conversion(page: Any) -> bool:
    channel_count = _CONVERTED_CHANNELS.get(page.photometric)
    if page.photometric == PHOTOMETRIC.PALETTE:
        return page.colormap is not None and page.dtype.kind in "bu" and page.samplesperpixel <= 2
    is_supported = page.bitspersample == 8 or page.photometric != PHOTOMETRIC.CIELAB
    return is_supported and channel_count == page.samplesperpixel - len(page.extrasamples)


def _convert_to_rgb(page: Any, samples: np.ndarray) -> np.ndarray:
    colors, extra_samples = np.split(samples, [_CONVERTED_CHANNELS[page.photometric]], axis=-1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = reduce_palette_depth(page.colormap.T, page.colormap.max())
        colors = palette[colors[..., 0].astype(np.intp)]
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        white = compute_max_sample(page.dtype, page.bitspersample) or 1.0
        transmission = 1 - colors / white
        colors = white * transmission[..., :3] * transmission[..., 3:]
        colors = (colors if page.dtype.kind == "f" else np.rint(colors)).astype(page.dtype)
    elif page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:  # Those decode to RGB.
        mode = "YCbCr" if page.photometric == PHOTOMETRIC.YCBCR else "LAB"
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), colors.tobytes())
        colors = np.asarray(image.convert("RGB"))
    return np.concatenate([colors, extra_samples], axis=-1)


def _describe_page(page: Any, is_truncated: bool) -> PlaneGroup:
    is_converted = _needs_conversion(page)
    is_palette = is_converted and page.photometric == PHOTOMETRIC.PALETTE
    dtype = np.dtype(np.uint8) if is_palette else page.dtype
    # RGB565 has a depth per channel, and tifffile stretches each to 8 bits.
    is_packed = isinstance(page.bitspersample, int) and not is_palette and dtype.kind == "u"
    bit_count = page.bitspersample if is_packed else 8 * dtype.itemsize
    extra_samples = page.extrasamples
    channel_count = 3 + len(extra_samples) if is_converted else page.samplesperpixel
    alpha_kinds = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    alpha_offset = next((i for i, kind in enumerate(extra_samples) if kind in alpha_kinds), None)
    first_extra = channel_count - len(extra_samples)
    no_data = None if is_converted else _parse_no_data(page)
    encoding = PixelEncoding(
        dtype,
        max_sample=compute_max_sample(dtype, 1 if dtype.kind == "b" else bit_count),
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE and _PHOTOMETRIC_TAG in page.tags,
        padding=None if no_data is None else (no_data, no_data),
        alpha_index=None if alpha_offset is None else first_extra + alpha_offset,
        is_premultiplied=alpha_offset is not None and extra_samples[alpha_offset] == alpha_kinds[0],
        orientation=page.tags.valueof(_ORIENTATION_TAG, 1),
    )
    options = _collect_write_options(page, encoding, channel_count)
    options["truncate"] = is_truncated and not page.is_stk
    if bit_count < 8 * dtype.itemsize:
        options |= {"bitspersample": bit_count, "compression": None}
    spacing = compute_spacing(page.resolution, _MILLIMETERS_PER_UNIT.get(page.resolutionunit, 1.0))
    if "resolution" not in options:
        spacing = 1.0, 1.0
    shape = page.imagelength, page.imagewidth, channel_count
    return PlaneGroup(encoding, shape, spacing, options)


def _parse_no_data(page: Any) -> float | None:
    """Return GDAL's no-data value as a sample, or None if no sample can equal it."""
    try:
        value = float(page.tags.valueof(_NO_DATA_TAG, "").replace(",", "."))
    except ValueError:
        return None
    low, high = PixelEncoding(page.dtype).sample_range
    if page.dtype.kind == "f":  # The lowest float32 is often printed rounded away from zero.
        return float(page.dtype.type(np.clip(value, low, high) if np.isfinite(value) else value))
    return int(value) if value.is_integer() and low <= value <= high else None


def _collect_write_options(
    page: Any, encoding: PixelEncoding, channel_count: int
) -> dict[str, Any]:
    is_converted = _needs_conversion(page)
    is_rgb = is_converted or (page.photometric == PHOTOMETRIC.RGB and channel_count >= 3)
    # Undeclared extra samples must be declared as such, or tifffile writes the first as alpha.
    extra_count = channel_count - (3 if is_rgb else 1)
    undeclared = [EXTRASAMPLE.UNSPECIFIED] * (extra_count - len(page.extrasamples))
    gray = PHOTOMETRIC.MINISWHITE if encoding.is_inverted else PHOTOMETRIC.MINISBLACK
    # A profile for CMYK or CIELAB does not describe the RGB values.
    has_profile = not is_converted or page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR)
    tags = [page.tags[code] for code in _COPIED_TAGS if code in page.tags]
    options: dict[str, Any] = {
        "photometric": PHOTOMETRIC.RGB if is_rgb else gray,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": [*undeclared, *page.extrasamples] or None,
        "compression": None if page.compression == COMPRESSION.NONE else "zlib",
        "iccprofile": page.iccprofile if has_profile else None,
        "extratags": [(*tag.astuple()[:4], tag.code in _IMAGEJ_TAGS) for tag in tags],
    }
    resolution = tuple(map(page.tags.valueof, _RESOLUTION_TAGS))
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and all(ratio) for ratio in resolution):
        options |= {"resolution": resolution, "resolutionunit": page.resolutionunit}
    # ImageJ, OME and tifffile keep the axes here, which a conversion to RGB would contradict.
    if page.description and (page.is_imagej or not is_converted) and not page.is_stk:
        options["description"] = page.description.encode()
    return options
