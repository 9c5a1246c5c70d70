"""What every reader yields: one image in its file's own units."""

import dataclasses
import re
from typing import Any

import numpy as np

_INDEX = re.compile(r"#([^#/.]+-)?\d+$")
# DICOM files are often named by a dotted number, which has no extension.
_EXTENSION = re.compile(r"\.(nii\.gz|[a-z][a-z0-9]{1,4})$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False)
class SourceFile:
    """A file that holds one or more images. Its records share one instance.

    Attributes:
        name: Its path within the source.
        format: `"png"`, `"jpeg"`, `"tiff"`, `"npy"`, `"npz"`, `"nifti"`, `"dicom"` and so on.
        metadata: What the format's writer needs to write a file like it.
    """

    name: str
    format: str
    metadata: Any = None


@dataclasses.dataclass(kw_only=True)
class ImageRecord:
    """One 2-D image: a file, or a frame or slice of one.

    Attributes:
        name: Its path within the source, with `#index` where a file holds several.
        pixels: `(height, width, channels)` in the file's own units, never rescaled to [0, 1].
            float32, or float64 where the stored type needs it.
        dtype: The type in which the file stores the values; by default that of `pixels`.
        nominal_range: The values of black and white where the format fixes them, as it does for
            8 bits or fewer. None otherwise: a 16-bit file may hold any number of bits.
        valid_mask: Boolean `(height, width)`, false on padding. None if every pixel is valid.
        alpha: Opacity in [0, 1], `(height, width, 1)`, where the format declares it. It is not
            among the channels of `pixels`.
        spacing: The distance between rows and between columns.
        label: Its class, where the source has classes.
        subject: Images of one subject are never divided between splits.
        subject_kind: How `subject` was determined, such as `"DICOM patient"`.
        split: `"train"`, `"validation"` or `"test"`, where the source assigns one.
        file: The file that it came from. None for generated and downloaded images.
    """

    name: str
    pixels: np.ndarray
    dtype: Any = None
    nominal_range: tuple[float, float] | None = None
    valid_mask: np.ndarray | None = None
    alpha: np.ndarray | None = None
    spacing: tuple[float, float] = (1.0, 1.0)
    label: str | None = None
    subject: str | None = None
    subject_kind: str | None = None
    split: str | None = None
    file: SourceFile | None = None

    def __post_init__(self) -> None:
        pixels = np.atleast_3d(self.pixels)
        self.dtype = np.dtype(pixels.dtype if self.dtype is None else self.dtype).newbyteorder("=")
        self.pixels = pixels.astype(np.promote_types(pixels.dtype, np.float32), copy=False)

    @property
    def stem(self) -> str:
        """Its name without the file's extension."""
        file_name = _INDEX.sub("", self.name)
        return _EXTENSION.sub("", file_name) + self.name.removeprefix(file_name)

    @property
    def volume(self) -> str:
        """A name that the slices of one volume or DICOM series share; otherwise its own name."""
        if self.file is None or self.file.format not in ("dicom", "nifti", "tiff"):
            return self.name
        if self.file.format == "dicom" and self.name == self.file.name:
            return f"{self.name.rpartition('/')[0]}/{self.subject}".removeprefix("/")
        return self.file.name
