"""Replaces a file in one step, so that a failure or kill leaves the previous content intact."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path with the same suffixes, and rename it to `path` if the block succeeds."""
    target = Path(path)
    suffixes = "".join(target.suffixes[-2:])  # Keras and NumPy select the format by suffix.
    temporary_path = target.with_name(f".partial-{uuid.uuid4().hex}{suffixes}")
    try:
        yield temporary_path
        if target.is_file():
            shutil.copymode(target, temporary_path)  # A private file stays private.
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
