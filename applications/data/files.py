"""Lists the files in a directory or zip archive."""

import contextlib
import functools
import itertools
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from keras_wiener_applications.data import limits
from keras_wiener_applications.errors import UserError, wrap_read_errors

_ZIP_UTF8_FLAG = 0x800


class FileEntry(NamedTuple):
    """A file in a directory or zip archive.

    Attributes:
        name: Its path within the directory or archive, with forward slashes.
        open: Returns a new binary stream of its content.
        inflated_size: The declared size of a zip member in bytes; 0 for a file on disk.
    """

    name: str
    open: Callable[[], IO[bytes]]
    inflated_size: int = 0


@contextlib.contextmanager
def list_files(path: Path) -> Iterator[list[FileEntry]]:
    """List a directory or zip archive recursively, without hidden files.

    Args:
        path: A directory or `.zip` file. Any other file gives a list of that file alone.

    Yields:
        The entries, in no particular order.

    Raises:
        UserError: If a directory or the archive cannot be read.
    """
    if path.is_dir():
        yield list(_walk_directory(path))
    elif path.suffix.lower() == ".zip":
        with wrap_read_errors(path):
            archive = zipfile.ZipFile(path)
        with archive:
            yield _list_members(path, archive)
    else:
        yield [FileEntry(path.name, functools.partial(_open_file, path))]


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _walk_directory(root: Path) -> Iterator[FileEntry]:
    def raise_read_error(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}")

    visited = {root.resolve()}
    for directory, children, names in os.walk(root, onerror=raise_read_error, followlinks=True):
        # A link to a visited directory would list its images twice, or recurse without end.
        visible = itertools.filterfalse(_is_hidden_path, sorted(children))
        targets = {Path(directory, child).resolve(): child for child in visible}
        children[:] = [child for target, child in targets.items() if target not in visited]
        visited.update(targets)
        for name in itertools.filterfalse(_is_hidden_path, names):
            path = Path(directory, name)
            yield FileEntry(path.relative_to(root).as_posix(), functools.partial(_open_file, path))


def _list_members(path: Path, archive: zipfile.ZipFile) -> list[FileEntry]:
    entries = [
        FileEntry(name, functools.partial(_open_member, path, archive, member), member.file_size)
        for member in archive.infolist()
        if not member.is_dir() and not _is_hidden_path(name := _decode_member_name(member))
    ]
    # Zipping a directory adds one top-level directory, which is not a label.
    if len({entry.name.partition("/")[0] for entry in entries}) == 1 and "/" in entries[0].name:
        return [entry._replace(name=entry.name.partition("/")[2]) for entry in entries]
    return entries


def _open_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    limits.validate_byte_count(
        f"{path}: {member.filename}", member.file_size, limits.MAX_FILE_BYTES
    )
    if archive.fp is not None:
        return archive.open(member)
    # A writer may need the member after the listing has ended. The stream outlives its archive.
    with zipfile.ZipFile(path) as reopened:
        return reopened.open(member)


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        # macOS and Info-ZIP write UTF-8 without the flag, which `zipfile` decodes as CP437.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name.replace("\\", "/").removeprefix("./")


def _is_hidden_path(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))
