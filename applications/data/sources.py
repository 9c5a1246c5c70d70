"""Reads the images of a source: a directory, a zip archive, a file or a tensorflow-datasets set."""

import contextlib
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from keras_wiener_applications.data import files, limits
from keras_wiener_applications.data.readers import (
    dicom,
    dicom_series,
    nifti,
    numpy_arrays,
    pillow_formats,
    png,
    pnm,
    tfds_datasets,
    tiff,
)
from keras_wiener_applications.data.readers.request import ReadRequest, SliceSelection
from keras_wiener_applications.data.readers.split_names import get_split
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError, wrap_read_errors

type Reader = Callable[[ReadRequest], Iterator[ImageRecord]]

_IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_BIDS_SUBJECT = re.compile(r"(?:^|/)(sub-[A-Za-z0-9]+)[/_.]")
_logger = logging.getLogger(__name__)


def read_source(
    source: str, *, max_pixels: int = limits.MAX_PIXELS, slices: SliceSelection = "all"
) -> Iterator[ImageRecord]:
    """Yield the images of a source lazily, in the same order on every file system.

    Args:
        source: A directory, zip archive or file, `FILE.npz:KEY` or `tfds:NAME`.
        max_pixels: The limit on the pixels of one 2-D image. Defaults to 64 million.
        slices: `"all"` (the default) for every sagittal slice of a NIfTI file, or `"middle"` for
            the mid-sagittal slice of its first volume.

    Yields:
        The records. Those of one file are consecutive and share one `SourceFile`.

    Raises:
        UserError: If the source is missing or empty, or a file is invalid or exceeds a limit.
    """
    path = Path(source).expanduser()
    archive_name, _, key = source.rpartition(":")
    archive_path = Path(archive_name).expanduser()
    if source.startswith("tfds:"):
        yield from tfds_datasets.read_tfds(source.removeprefix("tfds:"), max_pixels)
    elif source and path.exists():
        yield from _read_path(path, max_pixels, slices)
    elif archive_path.suffix.lower() == ".npz" and archive_path.is_file():
        yield from _read_path(archive_path, max_pixels, slices, key)
    else:
        raise UserError(f"{source!r} does not exist")


def read_file(name: str, stream: IO[bytes]) -> Iterator[ImageRecord]:
    """Yield the images of one open file.

    Args:
        name: The file's name, whose extension selects the reader.
        stream: A seekable binary stream at position 0. It is left open.

    Yields:
        The records, which share one `SourceFile`.

    Raises:
        UserError: If the file is invalid or exceeds a limit.
    """
    reader = _get_reader(name) or dicom.read_dicom
    with wrap_read_errors(name):
        yield from reader(ReadRequest(name, stream, lambda: contextlib.nullcontext(stream)))


def _get_reader(name: str) -> Reader | None:
    readers: dict[tuple[str, ...], Reader] = {
        _IMAGE_SUFFIXES: _read_image,
        (".npy",): numpy_arrays.read_npy,
        (".npz",): numpy_arrays.read_npz,
        (".nii", ".nii.gz"): nifti.read_nifti,
        (".dcm", ".dicom", ".ima"): dicom.read_dicom,
    }
    return next(
        (readers[suffixes] for suffixes in readers if name.lower().endswith(suffixes)), None
    )


def _read_image(request: ReadRequest) -> Iterator[ImageRecord]:
    """Select the reader by signature, since image files often have the wrong extension."""
    signature = request.stream.read(8)
    request.stream.seek(0)
    if signature.startswith(tiff.SIGNATURES):
        return tiff.read_tiff(request)
    # The other decoders may load the whole file, which holds at most 16 bits per value.
    max_bytes = 2 * limits.MAX_VALUES_PER_PIXEL * request.max_pixels + limits.MAX_METADATA_BYTES
    limits.validate_byte_count(request.name, request.inflated_size, max_bytes)
    if signature == png.SIGNATURE:
        return png.read_png(request)
    if signature.startswith(pnm.SIGNATURES):
        return pnm.read_pnm(request)
    return pillow_formats.read_image(request)


def _read_path(
    path: Path, max_pixels: int, slices: SliceSelection, key: str | None = None
) -> Iterator[ImageRecord]:
    with files.list_files(path) as entries:
        for entry, reader, subject in _order_entries(path, entries):
            with wrap_read_errors(entry.name), entry.open() as stream:
                request = ReadRequest(
                    entry.name, stream, entry.open, entry.inflated_size, max_pixels, slices, key
                )
                label, split = _parse_directories(entry.name)
                if match := _BIDS_SUBJECT.search(entry.name):
                    subject = match[1], "BIDS subject"
                for record in reader(request):
                    record.label = label if record.label is None else record.label
                    record.split = record.split or split
                    if subject:
                        record.subject, record.subject_kind = subject
                    yield record


def _order_entries(
    path: Path, entries: list[files.FileEntry]
) -> list[tuple[files.FileEntry, Reader, tuple[str, str] | None]]:
    """Return each image file with its reader and its DICOM subject, in reading order."""
    ordered: list[tuple[files.FileEntry, Reader, tuple[str, str] | None]] = []
    instances: dict[files.FileEntry, dicom_series.Instance] = {}
    skipped_names = []
    entries = [entry._replace(name=unicodedata.normalize("NFC", entry.name)) for entry in entries]
    for entry in sorted(entries, key=lambda entry: entry.name):
        reader = _get_reader(entry.name)
        if reader is not None and reader is not dicom.read_dicom:
            ordered.append((entry, reader, None))
            continue
        with wrap_read_errors(entry.name), entry.open() as stream:
            is_dicom = reader is not None or dicom.has_dicom_prefix(stream)
            instance = dicom_series.read_instance(entry.name, stream) if is_dicom else None
        if instance is None:
            skipped_names.append(entry.name)
        else:
            instances[entry] = instance
    subjects = dicom_series.assign_subjects(instances)
    ordered += [(e, dicom.read_dicom, subjects[e]) for e in dicom_series.order_instances(instances)]
    if not ordered:
        raise UserError(f"{path} holds no images, arrays, NIfTI or DICOM files")
    if skipped_names:
        _logger.info(
            "Skipped %d files that are not images, such as %s", len(skipped_names), skipped_names[0]
        )
    return ordered


def _parse_directories(name: str) -> tuple[str | None, str | None]:
    """Return the label and the split that the directories in `name` define."""
    directories = name.split("/")[:-1]
    label = next((directory for directory in directories if not get_split(directory)), None)
    return label, next(filter(None, map(get_split, directories)), None)
