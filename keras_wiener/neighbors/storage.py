"""The classifier's file format: an `.npz` of arrays and a JSON header, without pickle."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_wiener.atomic_write import write_atomically

FORMAT, VERSION = "keras_wiener.WienerNeighborsClassifier", 1


def write_classifier(
    path: str | os.PathLike[str],
    options: dict[str, Any],
    references: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Replace `path` atomically, so that a failed write leaves the previous file intact."""
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "options": options}
    arrays = {"references": references}
    if labels.dtype == object:
        header["labels"] = labels.tolist()
    else:
        arrays["labels"] = labels
    text = json.dumps(header, default=_to_json_value)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, header=np.array(text), **arrays)


def read_classifier(path: str | os.PathLike[str]) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """Return the options, references and labels."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                if (header["format"], header["version"]) != (FORMAT, VERSION):
                    raise ValueError(f"it is version {header['version']} of {header['format']}")
                if "labels" in header:
                    labels = np.fromiter(map(_to_hashable, header["labels"]), object)
                else:
                    labels = archive["labels"]
                return header["options"], archive["references"], labels
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not version {VERSION} of {FORMAT}: {error}") from error


def _to_json_value(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic | range):
        return np.asarray(value).tolist()
    raise ValueError(
        f"Cannot save {value!r} without pickle. Labels may be numbers, text, None or tuples."
    )


def _to_hashable(label: Any) -> Any:
    return tuple(map(_to_hashable, label)) if isinstance(label, list) else label
