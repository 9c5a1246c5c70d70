"""Reads the float32 tensors of a PyTorch state dictionary without PyTorch and without unpickling.

The file's index is a pickle. `pickletools.genops` tokenizes it and executes nothing. Each tensor is
a run of literals: its name, "storage", the storage's type, key, device and length, and then the
tensor's offset, shape and strides. The values are raw bytes elsewhere in the file.
"""

import pickletools
import struct
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

_DTYPE = np.dtype("<f4")
# The format of PyTorch before 1.6 starts with this pickled magic number.
_LEGACY_SIGNATURE = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_ZIP_SIGNATURE = b"PK\x03\x04"
_MAX_STORAGE_BYTES = 2**30


class _TensorLayout(NamedTuple):
    storage_key: str
    offset: int
    shape: list[int]
    strides: list[int]


def is_checkpoint(path: Path) -> bool:
    """Return whether the file starts like one of the two formats of `torch.save`."""
    with path.open("rb") as file:
        return file.read(len(_LEGACY_SIGNATURE)).startswith((_LEGACY_SIGNATURE, _ZIP_SIGNATURE))


def read_tensors(path: Path, names: Collection[str] | None) -> dict[str, np.ndarray]:
    """Return the file's tensors that are among `names`, or else all of them.

    Raises:
        ValueError: If the file is malformed, or holds tensors that are not float32.
    """
    with path.open("rb") as file:
        is_legacy = file.read(len(_LEGACY_SIGNATURE)) == _LEGACY_SIGNATURE
        file.seek(0)
        layouts, storages = (_read_legacy_file if is_legacy else _read_zip_file)(file, names)
    return {
        # The constructor checks that the view lies within its storage.
        name: np.ndarray(
            layout.shape,
            _DTYPE,
            storages[layout.storage_key],
            layout.offset * _DTYPE.itemsize,
            [stride * _DTYPE.itemsize for stride in layout.strides],
        )
        for name, layout in layouts.items()
    }


def _read_zip_file(
    file: IO[bytes], names: Collection[str] | None
) -> tuple[dict[str, _TensorLayout], dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        if any(member.file_size > _MAX_STORAGE_BYTES for member in archive.infolist()):
            raise ValueError(f"it has a member larger than {_MAX_STORAGE_BYTES} bytes")
        root = archive.namelist()[0].partition("/")[0]
        layouts = _parse_index(archive.read(f"{root}/data.pkl"), names)
        keys = {layout.storage_key for layout in layouts.values()}
        return layouts, {key: archive.read(f"{root}/data/{key}") for key in keys}


def _read_legacy_file(
    file: IO[bytes], names: Collection[str] | None
) -> tuple[dict[str, _TensorLayout], dict[str, bytes]]:
    for _ in range(3):  # The magic number, the protocol version and the system information.
        list(pickletools.genops(file))
    layouts, storages = _parse_index(file, names), {}
    required_keys = {layout.storage_key for layout in layouts.values()}
    for key in [literal for literal in _iterate_literals(file) if literal is not None]:
        byte_count = struct.unpack("<q", file.read(8))[0] * _DTYPE.itemsize
        if not 0 <= byte_count <= _MAX_STORAGE_BYTES:
            raise ValueError(f"it has a storage of {byte_count} bytes")
        if key in required_keys:
            storages[key] = file.read(byte_count)
        else:
            file.seek(byte_count, 1)
    return layouts, storages


def _iterate_literals(source: IO[bytes] | bytes) -> Iterator[Any]:
    """Yield the strings, integers and class names of one pickle, and None at each call."""
    memo: dict[Any, Any] = {}
    literal = None
    for opcode, argument, _ in pickletools.genops(source):
        if opcode.name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = literal
            continue
        literal = memo[argument] if opcode.name in ("BINGET", "LONG_BINGET") else argument
        if opcode.name == "REDUCE" or (literal is not None and opcode.name != "PROTO"):
            yield literal


def _parse_index(
    source: IO[bytes] | bytes, names: Collection[str] | None
) -> dict[str, _TensorLayout]:
    # The names of the functions that rebuild tensors and dictionaries carry no information.
    literals = [
        literal
        for literal in _iterate_literals(source)
        if not str(literal).startswith(("torch._utils ", "collections "))
    ]
    layouts = {}
    for index in (index for index, literal in enumerate(literals) if literal == "storage"):
        name, _, storage_type, key, _, _, offset, *dimensions = literals[
            index - 1 : literals.index(None, index)
        ]
        if storage_type != "torch FloatStorage":
            raise ValueError(f"{name} is a {storage_type}, but only float32 tensors are supported")
        if names is None or name in names:
            rank = len(dimensions) // 2
            layouts[name] = _TensorLayout(key, offset, dimensions[:rank], dimensions[rank:])
    return layouts
