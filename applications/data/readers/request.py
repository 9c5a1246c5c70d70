"""The argument of every file reader."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, Literal

from keras_wiener_applications.data import limits
from keras_wiener_applications.errors import UserError

type SliceSelection = Literal["all", "middle"]
type StreamOpener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """One open file, and how to read it.

    Attributes:
        name: The file's path within its source.
        stream: Its content, seekable and at position 0.
        reopen: Opens it again, for a writer that copies parts of it.
        inflated_size: The declared size of a zip member in bytes; 0 for a file on disk.
        max_pixels: The limit on the pixels of one 2-D image.
        slices: The slices to read from a NIfTI volume.
        key: The array to read from an `.npz` file; None selects it by name.
    """

    name: str
    stream: IO[bytes]
    reopen: StreamOpener
    inflated_size: int = 0
    max_pixels: int = limits.MAX_PIXELS
    slices: SliceSelection = "all"
    key: str | None = None

    def validate_image_size(self, height: int, width: int, channel_count: int = 1) -> None:
        """Raise `UserError` if a 2-D image of this size exceeds a limit."""
        limits.validate_image_size(self.name, height, width, channel_count, self.max_pixels)

    def format_frame_name(self, index: int, frame_count: int) -> str:
        """Return the record's name, which has an index only if the file holds several images."""
        return f"{self.name}#{index}" if frame_count > 1 else self.name


def read_exactly(name: str, stream: IO[bytes], byte_count: int) -> bytes:
    """Read `byte_count` bytes, or raise `UserError` if the stream ends before."""
    data = stream.read(byte_count)
    if len(data) < byte_count:
        raise UserError(f"{name} is truncated: expected {byte_count:,} bytes, got {len(data):,}")
    return data
