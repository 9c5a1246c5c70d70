"""Replaces a set of files in a directory in one step, and leaves its other entries alone.

The directory itself cannot be swapped: it may be a mount point or the working directory, and may
hold a user's files. Instead each name temporarily becomes a symbolic link through one shared link,

    DIRECTORY/NAME -> STAGING/current/NAME,    STAGING/current -> previous or results,

so that one rename of `current` switches all files. The links are then replaced by regular files.
Every step is idempotent, so a replacement that was killed is completed by running it again.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from keras_wiener_applications.errors import UserError

# The entries of a staging directory: the new files, and a JSON list of the names they replace.
RESULTS, REPLACED = "results", "replaced.json"
_CURRENT, _PREVIOUS, _TEMPORARY = "current", "previous", "temporary"


def validate_no_conflicts(directory: Path, names: Iterable[str], replaced: Collection[str]) -> None:
    """Raise a `UserError` if one of `names` exists in `directory` and is not in `replaced`."""
    paths = [directory / name for name in sorted(names) if name not in replaced]
    if conflicts := [str(path) for path in paths if os.path.lexists(path)]:
        raise UserError(
            f"the run would overwrite {', '.join(conflicts)}, which no run wrote; move it and "
            "repeat the command, which keeps any finished work"
        )


def replace_files(staging: Path, manifest: str) -> None:
    """Install the results of `staging` in its parent directory, and remove the replaced files.

    Args:
        staging: Holds `RESULTS` and `REPLACED`. The caller deletes it afterwards.
        manifest: The file whose presence tells readers that the set is complete.
    """
    new_names = {path.name for path in (staging / RESULTS).glob("[!.]*")}
    has_old_files = (staging / REPLACED).exists()
    old_names = set(json.loads((staging / REPLACED).read_bytes()) if has_old_files else ())
    (staging / _PREVIOUS).mkdir(exist_ok=True)
    try:
        if not (staging / _CURRENT).is_symlink():
            (staging / _CURRENT).symlink_to(_PREVIOUS, target_is_directory=True)
    except OSError:  # FAT and some network file systems have no symbolic links.
        _replace_sequentially(staging, old_names, new_names, manifest)
    else:
        _replace_through_links(staging, old_names, new_names)


def _replace_through_links(staging: Path, old_names: set[str], new_names: set[str]) -> None:
    directory, names = staging.parent, old_names | new_names

    def get_link_target(name: str) -> Path:
        return Path(staging.name, _CURRENT, name)

    def is_linked(name: str) -> bool:
        path = directory / name
        return path.is_symlink() and path.readlink() == get_link_target(name)

    if (staging / _CURRENT).readlink().name == _PREVIOUS:
        unlinked_names = sorted(name for name in names if not is_linked(name))
        validate_no_conflicts(directory, unlinked_names, old_names)
        for name in unlinked_names:
            if (directory / name).is_file():
                _install_file(staging, directory / name, staging / _PREVIOUS / name)
            _write_symlink(staging, directory / name, get_link_target(name))
        _write_symlink(staging, staging / _CURRENT, Path(RESULTS))
    for name in filter(is_linked, sorted(names)):
        if name in new_names:
            _install_file(staging, staging / RESULTS / name, directory / name)
        else:
            (directory / name).unlink()


def _replace_sequentially(
    staging: Path, old_names: set[str], new_names: set[str], manifest: str
) -> None:
    """Remove every old file before adding any new one. The manifest is absent in between."""
    directory = staging.parent
    validate_no_conflicts(directory, new_names, old_names)
    for name in sorted(old_names, key=lambda name: name != manifest):
        (directory / name).unlink(missing_ok=True)
    (staging / REPLACED).unlink(missing_ok=True)
    for name in sorted(new_names, key=lambda name: name == manifest):
        (staging / RESULTS / name).rename(directory / name)


def _clear_temporary_path(staging: Path) -> Path:
    (staging / _TEMPORARY).unlink(missing_ok=True)
    return staging / _TEMPORARY


def _write_symlink(staging: Path, path: Path, target: Path) -> None:
    temporary_path = _clear_temporary_path(staging)
    temporary_path.symlink_to(target)
    temporary_path.replace(path)


def _install_file(staging: Path, source: Path, destination: Path) -> None:
    temporary_path = _clear_temporary_path(staging)
    try:
        temporary_path.hardlink_to(source.resolve())
    except OSError:  # Some file systems have symbolic links but no hard links.
        shutil.copy2(source, temporary_path)
    temporary_path.replace(destination)
