"""Orders the DICOM files of a source by series and position, and assigns their subjects."""

import collections
import logging
import re
from collections.abc import Mapping
from typing import IO, NamedTuple

import numpy as np

from keras_wiener_applications.data.readers import dicom

# What anonymizers write in place of every patient's ID.
_PLACEHOLDER_ID = re.compile(
    r"anon(ym(ous|i[sz]ed?))?|unknown|none|null|n/?a|removed|de-?identified|patient|no ?id|[\Wx_]*",
    re.IGNORECASE,
)
_MIN_STACK_LENGTH = 3
_MIN_PARALLEL_COSINE = 0.99
_logger = logging.getLogger(__name__)


class Instance(NamedTuple):
    """The part of a DICOM header that relates a file to the others."""

    series: str
    depth: float
    number: int
    name: str
    normal: tuple[float, ...] | None
    is_localizer: bool
    subject: tuple[str, str]
    study: tuple[str, str]


def read_instance(name: str, stream: IO[bytes]) -> Instance | None:
    """Read the header of an image; return None for another object, such as a report."""
    with dicom.suppress_conformance_warnings():
        header = dicom.read_header(stream)
        if "Rows" not in header:
            sop_class = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
            if not sop_class or "Image" in sop_class.name:
                raise ValueError("the DICOM header is missing or incomplete")
            return None
        normal, depth = None, 0.0
        if header.get("ImageOrientationPatient") and header.get("ImagePositionPatient"):
            vector = np.cross(*np.array(header.ImageOrientationPatient, float).reshape(2, 3))
            normal = tuple(vector.tolist())
            depth = float(vector @ np.array(header.ImagePositionPatient, float))
        return Instance(
            series=str(header.get("SeriesInstanceUID", "")),
            depth=depth,
            number=int(header.get("InstanceNumber") or 0),
            name=name,
            normal=normal,
            is_localizer="LOCALIZER" in (header.get("ImageType") or ()),
            subject=dicom.get_subject(header, name),
            study=dicom.get_study(header, name),
        )


def order_instances[Key](instances: Mapping[Key, Instance]) -> list[Key]:
    """Return the keys by series and position, without the localizers of other images."""
    keys_by_series = collections.defaultdict(list)
    for key in sorted(instances, key=lambda key: instances[key][:4]):
        keys_by_series[instances[key].series].append(key)
    ordered, skipped_names = [], []
    for series, keys in keys_by_series.items():
        members = [instances[key] for key in keys]
        localizers = _find_localizers(members) if series else set()
        ordered += [key for index, key in enumerate(keys) if index not in localizers]
        skipped_names += [members[index].name for index in sorted(localizers)]
    if skipped_names:
        _logger.info(
            "Skipped %d DICOM localizers, such as %s", len(skipped_names), skipped_names[0]
        )
    return ordered


def _find_localizers(members: list[Instance]) -> set[int]:
    """Return the indices of the images that only locate the rest of their series."""
    declared = {index for index, member in enumerate(members) if member.is_localizer}
    if declared:
        return declared if len(declared) < len(members) else set()
    if len(members) <= _MIN_STACK_LENGTH or any(member.normal is None for member in members):
        return set()
    # An undeclared localizer is the one image that is not parallel to all the others.
    normals = np.array([member.normal for member in members])
    is_oblique = np.abs(normals @ np.median(normals, axis=0)) < _MIN_PARALLEL_COSINE
    return {int(is_oblique.argmax())} if is_oblique.sum() == 1 else set()


def assign_subjects[Key](instances: Mapping[Key, Instance]) -> dict[Key, tuple[str, str]]:
    """Return each file's subject and its kind: the study where the ID identifies no patient."""
    patients = {instance.subject for instance in instances.values()}
    studies = {instance.study for instance in instances.values()}
    is_constant = len(patients) == 1 and len(studies) > 1
    return {
        key: instance.study
        if is_constant or _PLACEHOLDER_ID.fullmatch(instance.subject[0])
        else instance.subject
        for key, instance in instances.items()
    }
