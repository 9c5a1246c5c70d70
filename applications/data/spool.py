"""A list of arrays in a temporary file, so that memory does not grow with the data set."""

import tempfile
import threading
import weakref

import numpy as np


class ArraySpool:
    """Appends floating-point arrays, and reads them back in any order and from any thread."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._entries: list[tuple[int, np.dtype, tuple[int, ...]]] = []
        self._byte_count = 0

    def append_array(self, array: np.ndarray) -> int:
        """Store the array without loss, as bytes if it holds 8-bit values. Return its index."""
        with np.errstate(invalid="ignore"):
            compact = array.astype(np.uint8)
        stored = compact if np.array_equal(compact, array) else array
        self._entries.append((self._byte_count, stored.dtype, stored.shape))
        with self._lock:
            self._file.seek(self._byte_count)
            self._byte_count += self._file.write(stored.tobytes())
        return len(self._entries) - 1

    def read_array(self, index: int) -> np.ndarray:
        offset, dtype, shape = self._entries[index]
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.data.cast("B"))
        return array.astype(np.float32) if dtype == np.uint8 else array
