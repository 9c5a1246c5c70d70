"""Creates the output file and calls the writer of its format."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers import (
    dicom,
    nifti,
    numpy_arrays,
    pillow_formats,
    png,
    pnm,
    tiff,
)
from keras_wiener_applications.errors import UserError

type Writer = Callable[[IO[bytes], SourceFile, Iterator[ImageRecord]], None]

_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(pillow_formats.SAVE_OPTIONS, pillow_formats.write_image),
    "jpeg2000": pillow_formats.write_jpeg2000,
    "png": png.write_png,
    "pnm": pnm.write_pnm,
    "tiff": tiff.write_tiff,
    "npy": numpy_arrays.write_npy,
    "npz": numpy_arrays.write_npz,
    "nifti": nifti.write_nifti,
    "dicom": dicom.write_dicom,
}


def write_file(directory: Path, records: Iterable[ImageRecord]) -> Path:
    """Write the records of one file in that file's format, data type, units and geometry.

    Values are rounded and saturated to the stored type, and alpha and padding are restored. If
    the write fails, the incomplete file is removed.

    Args:
        directory: The output directory, which is created if absent.
        records: All the records of one `SourceFile`, in order, with `pixels` of unchanged shape
            and units. A `SourceFile` of format `"png"` or `"npy"` without metadata takes one
            record, which is written in its own `dtype`. So does `file=None`, which gives
            `record.stem` with `.png` if PNG can hold the record, and with `.npy` otherwise.

    Returns:
        The path `directory / file.name`.

    Raises:
        UserError: If the path exists or is outside `directory`, a valid pixel is NaN or infinite,
            or the file cannot be written.
        ValueError: If the number or shape of the records does not match the file.
    """
    iterator = iter(records)
    first = next(iterator, None)
    if first is None:
        raise ValueError("`records` is empty; expected the records of one file")
    format_name = "png" if png.can_store_record(first) else "npy"
    file = first.file or SourceFile(f"{first.stem}.{format_name}", format_name)
    path = directory / file.name
    if not path.parent.resolve().is_relative_to(directory.resolve()) or path.name == "..":
        raise UserError(f"cannot write {file.name}: it is outside {directory}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = path.open("xb")
        try:
            with stream:
                _WRITERS[file.format](stream, file, itertools.chain([first], iterator))
            if next(iterator, None) is not None:
                raise ValueError(f"got more records than {file.name} holds")
        except BaseException:
            path.unlink()
            raise
    except OSError as error:
        cause = "it already exists" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot write {path}: {cause or error}") from error
    return path
