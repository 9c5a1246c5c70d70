"""Writes a derived, uncompressed DICOM instance one frame at a time."""

import copy
import math
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np
import pydicom
from pydicom import Dataset, uid

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.readers.dicom import (
    DicomMetadata,
    suppress_conformance_warnings,
)
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers.frames import encode_frames

# Makes the derived series of this process differ from those of any other.
_SERIES_SALT = uid.generate_uid()
_PIXEL_DATA_GROUP = 0x7FE0
_MAX_ELEMENT_BYTES = 2**32 - 2
# The element number and VR of the pixel data, by NumPy type.
_PIXEL_ELEMENTS = {
    "f4": (0x08, b"OF"),
    "f8": (0x09, b"OD"),
    "u1": (0x10, b"OB"),
    "i1": (0x10, b"OB"),
}
_DEFAULT_PIXEL_ELEMENT = (0x10, b"OW")
# Elements that describe the original pixel values.
_OUTDATED_KEYWORDS = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "IconImageSequence",
)
_PALETTE_TAGS = slice(0x00281100, 0x00281225)


def write_dicom(stream: IO[bytes], file: SourceFile, records: Iterator[ImageRecord]) -> None:
    """Write the frames under a copy of the source's header with new instance and series UIDs."""
    metadata: DicomMetadata = file.metadata
    with suppress_conformance_warnings():
        header = _derive_header(metadata)
        pydicom.dcmwrite(stream, header, enforce_file_format=True)
    syntax = header.file_meta.TransferSyntaxUID
    order = "<" if syntax.is_little_endian else ">"
    dtype = metadata.encodings[0].dtype.newbyteorder(order)  # type: ignore[arg-type]
    sample_count = len(metadata.encodings) * math.prod(metadata.frame_shape)
    byte_count = math.ceil(sample_count * header.BitsAllocated / 8)
    limits.validate_byte_count(f"uncompressed, {file.name}", byte_count, _MAX_ELEMENT_BYTES)

    # pydicom needs an element's whole value in memory, so the last element is appended here.
    element, value_representation = _PIXEL_ELEMENTS.get(dtype.str[1:], _DEFAULT_PIXEL_ELEMENT)
    stream.write(struct.pack(f"{order}HH", _PIXEL_DATA_GROUP, element))
    if not syntax.is_implicit_VR:
        stream.write(value_representation + bytes(2))
    stream.write(struct.pack(f"{order}I", byte_count + byte_count % 2))
    frames = encode_frames(records, metadata.encodings, metadata.frame_shape)
    if header.BitsAllocated == 1:
        stream.writelines(_pack_bits(frames))
    else:
        stream.writelines(samples.astype(dtype).tobytes() for samples in frames)
    stream.write(bytes(byte_count % 2))


def _pack_bits(frames: Iterator[np.ndarray]) -> Iterator[bytes]:
    """Pack 1-bit frames, which are not aligned to bytes."""
    remainder = np.zeros(0, np.uint8)
    for samples in frames:
        bits = np.concatenate([remainder, samples.ravel()])
        bits, remainder = np.split(bits, [len(bits) // 8 * 8])
        yield np.packbits(bits, bitorder="little").tobytes()
    yield np.packbits(remainder, bitorder="little").tobytes()


def _derive_header(metadata: DicomMetadata) -> Dataset:
    header = copy.deepcopy(metadata.header)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_compressed or syntax.is_deflated:
        syntax = uid.ExplicitVRLittleEndian
    # Some files declare explicit VRs and have none. pydicom looks one up on first access.
    for element in list(header.elements()):
        if element.VR is None and not syntax.is_implicit_VR:
            header.add(header[element.tag])
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    header.SOPClassUID = sop_class or uid.SecondaryCaptureImageStorage
    header.file_meta = pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = syntax
    header.SOPInstanceUID = uid.generate_uid()
    series = str(header.get("SeriesInstanceUID") or header.SOPInstanceUID)
    header.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[_SERIES_SALT, series])
    image_type = np.atleast_1d(header.get("ImageType") or []).tolist()
    header.ImageType = ["DERIVED", *(image_type[1:] or ["SECONDARY"])]
    del header[_PIXEL_DATA_GROUP << 16 :]
    for keyword in _OUTDATED_KEYWORDS:
        header.pop(keyword, None)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        del header[_PALETTE_TAGS]
        header.BitsStored, header.HighBit, header.PixelRepresentation = 8, 7, 0
    if header.BitsAllocated > 1:
        header.BitsAllocated = 8 * metadata.encodings[0].dtype.itemsize
    if metadata.frame_shape[-1] == 3:
        header.PhotometricInterpretation = "RGB"
        header.SamplesPerPixel, header.PlanarConfiguration = 3, 0
    return header
