"""Reads the frames of a DICOM file in its physical units."""

import dataclasses
import io
import math
import warnings
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pydicom
from pydicom import Dataset, filereader, uid

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.readers.encoding import (
    PixelEncoding,
    compute_max_sample,
    reduce_palette_depth,
)
from keras_wiener_applications.data.readers.request import ReadRequest
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.errors import UserError

_PIXEL_DATA_GROUP = 0x7FE0
_IMAGE_PIXEL_GROUP = 0x0028
_FILE_META_GROUP = 0x0002
_SPACING_KEYWORDS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
_CHUNK_BYTES = 2**16


@dataclasses.dataclass(frozen=True)
class DicomMetadata:
    """The `SourceFile.metadata` of a DICOM file.

    Attributes:
        header: Every element before the pixel data.
        encodings: How each frame is stored.
        frame_shape: `(rows, columns, samples)` of each frame, after any palette is applied.
    """

    header: Dataset
    encodings: list[PixelEncoding]
    frame_shape: tuple[int, ...]


def suppress_conformance_warnings() -> warnings.catch_warnings:
    """Silence pydicom's warnings on nonconforming elements, which are common in real files."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def has_dicom_prefix(stream: IO[bytes]) -> bool:
    """Return whether the stream, at position 0, has the DICOM preamble and prefix."""
    return stream.read(132)[128:] == b"DICM"


def read_header(stream: Any) -> Dataset:
    """Return the elements before the pixel data, with the transfer syntax in `file_meta`."""
    file_meta = _read_file_meta(stream)
    header: Dataset
    if file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        # pydicom would inflate the whole file, without limit, even to read the header.
        header = filereader.read_dataset(
            _read_deflated(stream, limits.MAX_METADATA_BYTES),
            is_implicit_VR=False,
            is_little_endian=True,
            stop_when=lambda tag, *_: tag.group >= _PIXEL_DATA_GROUP,
        )
        header.file_meta = pydicom.FileMetaDataset(file_meta)
        return header
    stream.seek(0)
    dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
    is_implicit, is_little_endian = dataset.original_encoding
    # A copy without the reference to `stream`, so that it can be kept after the file is closed.
    header = Dataset(dataset)
    header.file_meta = dataset.file_meta
    header.set_original_encoding(is_implicit, is_little_endian, dataset.original_character_set)
    if not header.file_meta.get("TransferSyntaxUID"):
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return header


def get_subject(header: Dataset, name: str) -> tuple[str, str]:
    """Return the subject and its kind: the patient, or the study if the patient has no ID."""
    if patient := str(header.get("PatientID") or "").strip():
        return patient, "DICOM patient"
    return get_study(header, name)


def get_study(header: Dataset, name: str) -> tuple[str, str]:
    """Return the study as a subject and its kind, or else the series or the file."""
    for keyword, kind in (("StudyInstanceUID", "study"), ("SeriesInstanceUID", "series")):
        if header.get(keyword):
            return str(header.get(keyword)), f"DICOM {kind}"
    return name, "DICOM file"


def read_dicom(request: ReadRequest) -> Iterator[ImageRecord]:
    """Yield each frame, rescaled, with higher values brighter."""
    with suppress_conformance_warnings():
        header = read_header(request.stream)
        if "Rows" not in header:
            raise UserError(f"cannot read {request.name}: it is not a DICOM image")
        frames, frame_count = _open_frames(request, header)
        subject = get_subject(header, request.name)
    file = None
    for index in range(frame_count):
        with suppress_conformance_warnings():
            samples = np.atleast_3d(_decode_next_frame(request.name, header, frames))
            if header.PhotometricInterpretation == "PALETTE COLOR":
                samples = _apply_palette(samples[..., 0], header)
            if file is None:
                encodings = _build_encodings(header, samples, frame_count)
                metadata = DicomMetadata(header, encodings, samples.shape)
                file = SourceFile(request.name, "dicom", metadata)
            spacing = _get_spacing(header, index)
        name = request.format_frame_name(index, frame_count)
        record = encodings[index].decode_samples(name, samples, file, spacing)
        record.subject, record.subject_kind = subject
        yield record


def _read_file_meta(stream: Any) -> Dataset:
    stream.seek(0)
    filereader.read_preamble(stream, force=True)
    return filereader.read_dataset(
        stream,
        is_implicit_VR=False,
        is_little_endian=True,
        stop_when=lambda tag, *_: tag.group != _FILE_META_GROUP,
    )


def _read_pixel_dataset(stream: Any, header: Dataset, byte_count: int) -> Dataset:
    """Return the pixel data and its description, from a stream where `read_header` stopped."""
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_deflated:
        _read_file_meta(stream)
        stream = _read_deflated(stream, limits.MAX_METADATA_BYTES + byte_count)
    dataset = filereader.read_dataset(stream, syntax.is_implicit_VR, syntax.is_little_endian)
    dataset.update(header.group_dataset(_IMAGE_PIXEL_GROUP))
    dataset.file_meta = header.file_meta
    return dataset


def _read_deflated(stream: IO[bytes], max_bytes: int) -> io.BytesIO:
    """Return at most the first `max_bytes` bytes of a raw deflate stream."""
    decompressor, output = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    while output.tell() < max_bytes and (chunk := stream.read(_CHUNK_BYTES)):
        output.write(decompressor.decompress(chunk, max_bytes - output.tell()))
    output.seek(0)
    return output


def _open_frames(request: ReadRequest, header: Dataset) -> tuple[Iterator[np.ndarray], int]:
    """Check the size and the decoder, and return the frames' iterator and their number."""
    name, syntax = request.name, header.file_meta.TransferSyntaxUID
    frame_count = int(header.get("NumberOfFrames") or 1)
    shape = header.Rows, header.Columns, header.get("SamplesPerPixel") or 1
    byte_count = frame_count * math.prod(shape) * math.ceil(header.BitsAllocated / 8)
    request.validate_image_size(*shape)
    limits.validate_stack_size(name, frame_count, byte_count)
    try:
        decoder = pydicom.pixels.get_decoder(syntax)
    except NotImplementedError as error:
        raise UserError(f"cannot read {name}: pydicom has no decoder for {syntax.name}") from error
    if not decoder.is_available:
        raise UserError(f"cannot read {name}: {_describe_missing_decoders(syntax)}")

    is_bit_packed = header.BitsAllocated == 1
    if frame_count > 1 and not syntax.is_deflated and not is_bit_packed:
        # Only indexed access can correct the sign of JPEG 2000 samples.
        indices = range(frame_count) if syntax in uid.JPEG2000TransferSyntaxes else None
        return pydicom.pixels.iter_pixels(request.stream, indices=indices), frame_count  # type: ignore[arg-type]
    limits.validate_byte_count(name, byte_count, limits.MAX_BUFFER_BYTES)
    max_file_bytes = 2 * byte_count + limits.MAX_METADATA_BYTES
    limits.validate_byte_count(name, request.inflated_size, max_file_bytes)
    dataset = _read_pixel_dataset(request.stream, header, byte_count)
    if is_bit_packed:  # `iter_pixels` fails on frames that do not start on a byte boundary.
        return iter(dataset.pixel_array.reshape(-1, *shape)), frame_count
    return pydicom.pixels.iter_pixels(dataset, indices=range(frame_count)), frame_count


def _decode_next_frame(name: str, header: Dataset, frames: Iterator[np.ndarray]) -> np.ndarray:
    try:
        return next(frames)
    except StopIteration as error:
        raise UserError(f"{name} is truncated: it has fewer frames than declared") from error
    except ValueError as error:
        raise UserError(f"{name} has truncated or inconsistent pixel data: {error}") from error
    except RuntimeError as error:  # Every installed decoder failed; each line has one's cause.
        cause = " ".join(str(error).split())
        advice = _describe_missing_decoders(header.file_meta.TransferSyntaxUID)
        raise UserError(f"cannot read {name}: {cause}; {advice}") from error


def _describe_missing_decoders(syntax: uid.UID) -> str:
    missing = pydicom.pixels.get_decoder(syntax).missing_dependencies
    if not missing:
        return f"every decoder for {syntax.name} is installed"
    return f"install a decoder for {syntax.name}: {', or '.join(missing)}"


def _apply_palette(indices: np.ndarray, header: Dataset) -> np.ndarray:
    """Return 8-bit RGB. pydicom ignores the byte order of a table that is not segmented."""
    entry_count, first_index, _ = header.RedPaletteColorLookupTableDescriptor
    entry_count = entry_count or 2**16
    if "SegmentedRedPaletteColorLookupTableData" in header:
        table = pydicom.pixels.apply_color_lut(np.arange(entry_count) + first_index, header)[:, :3]
    else:
        order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        columns = []
        for color in ("Red", "Green", "Blue"):
            words = np.frombuffer(header.get(f"{color}PaletteColorLookupTableData"), f"{order}u2")
            columns.append(words if len(words) >= entry_count else words.astype("<u2").view("u1"))
        table = np.stack(columns, axis=-1)[:entry_count]
    table = reduce_palette_depth(table, table.max())
    return table.take(indices.astype(np.intp) - first_index, axis=0, mode="clip")


def _get_frame_group(header: Dataset, index: int, keyword: str) -> Dataset:
    """Return the frame's item of a functional group, or else the shared item or the header."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or []
    shared = header.get("SharedFunctionalGroupsSequence") or []
    candidates = [*([per_frame[index]] if index < len(per_frame) else []), *shared]
    return next((group.get(keyword)[0] for group in candidates if group.get(keyword)), header)


def _build_encodings(header: Dataset, samples: np.ndarray, frame_count: int) -> list[PixelEncoding]:
    dtype = samples.dtype.newbyteorder("=")
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return [PixelEncoding(dtype)] * frame_count
    max_sample = compute_max_sample(dtype, header.get("BitsStored") or header.BitsAllocated)
    encoding = PixelEncoding(dtype, max_sample=max_sample)
    if samples.shape[-1] > 1:
        return [encoding] * frame_count
    encoding = dataclasses.replace(
        encoding,
        is_inverted=header.PhotometricInterpretation == "MONOCHROME1",
        padding=_get_padding(header, dtype),
    )
    if header.get("ModalityLUTSequence") and dtype.itemsize <= 2:
        low, high = encoding.sample_range
        table = pydicom.pixels.apply_modality_lut(np.arange(low, high + 1), header)
        return [dataclasses.replace(encoding, lookup_table=table)] * frame_count
    dose_scale = float(header.get("DoseGridScaling") or 1)
    encodings = []
    for index in range(frame_count):
        group = _get_frame_group(header, index, "PixelValueTransformationSequence")
        slope = dose_scale * float(group.get("RescaleSlope") or 1)
        intercept = dose_scale * float(group.get("RescaleIntercept") or 0)
        if (slope, intercept) != (encoding.slope, encoding.intercept):
            encoding = dataclasses.replace(encoding, slope=slope, intercept=intercept)
        encodings.append(encoding)
    return encodings


def _get_padding(header: Dataset, dtype: np.dtype) -> tuple[float, float] | None:
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(dtype.str[1:], "")
    value = header.get(f"{prefix}PixelPaddingValue")
    if value is None:
        return None
    limit = header.get(f"{prefix}PixelPaddingRangeLimit")
    padding: Any = np.array([value, value if limit is None else limit])
    if dtype.kind != "f":  # Files often give these the wrong one of the VRs US and SS.
        padding = padding.astype(np.int16 if dtype.kind == "i" else np.uint16)
    return tuple(padding.tolist())


def _get_spacing(header: Dataset, index: int) -> tuple[float, float]:
    measures = _get_frame_group(header, index, "PixelMeasuresSequence")
    candidates = [measures.get("PixelSpacing"), *map(header.get, _SPACING_KEYWORDS)]
    for value in (*candidates, header.get("PixelAspectRatio")):
        spacing = np.array(value or (), float)
        if spacing.shape == (2,) and np.isfinite(spacing).all() and (spacing > 0).all():
            return float(spacing[0]), float(spacing[1])
    return 1.0, 1.0
