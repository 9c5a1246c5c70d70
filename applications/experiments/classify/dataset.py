"""The references and queries that `classify` works on."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_wiener_applications import startup
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.datasets import affnist
from keras_wiener_applications.data.datasets.digits import read_digits
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments import loading
from keras_wiener_applications.experiments.classify.settings import ClassifySettings

_MAX_DEFAULT_SIZE = 64


@dataclasses.dataclass(frozen=True)
class ClassificationData:
    """Images are `(count, side, side, channels)`.

    Attributes:
        image_size: The side of the square within that frame to which images are resized.
        origin: What the queries are.
        intensity: The stored form of the data's scaling.
        split_description: How images were grouped for the split.
    """

    references: np.ndarray
    reference_labels: np.ndarray
    queries: np.ndarray
    query_labels: np.ndarray
    image_size: int
    origin: str
    intensity: dict[str, Any]
    split_description: str
    fingerprint: str


def load_classification_data(settings: ClassifySettings) -> ClassificationData:
    if settings.affnist and (settings.test_data or settings.distort or settings.size):
        raise UserError("--affnist is distorted already; omit --test-data, --distort and --size")
    has_test_source = bool(settings.affnist or settings.test_data)
    records = loading.read_records(settings, read_digits(), "middle")
    shape, records = loading.get_first_shape(records)
    is_like_mnist = shape == (affnist.DIGIT_SIZE, affnist.DIGIT_SIZE, 1)
    distort = (
        is_like_mnist and not has_test_source if settings.distort is None else settings.distort
    )
    size = settings.size or min(max(shape[:2]), _MAX_DEFAULT_SIZE)
    frame_size = round(size * affnist.FRAME_SIZE / affnist.DIGIT_SIZE) if distort else size
    if settings.affnist:
        size, frame_size = affnist.DIGIT_SIZE, affnist.FRAME_SIZE
    if has_test_source:
        records = _join_test_source(records, settings)
    cache = _cache_framed_images(map(_validate_label, records), size, frame_size)
    splits = loading.split_cache(cache, settings, has_class_directories=True)
    labels = np.array(cache.labels)
    if len(classes := set(labels[splits.train].tolist())) < 2:
        raise UserError(f"every reference has the label {min(classes)!r}; two classes are needed")
    assigned_labels = {str(image.label) for image in cache.images if image.split == "test"}
    if unknown := assigned_labels - set(labels[[x.split != "test" for x in cache.images]].tolist()):
        raise UserError(f"the test label {min(unknown)!r} does not occur among the references")

    rng = np.random.default_rng(settings.seed)
    held_out = splits.get_evaluation_indices(settings.score_on)
    query_indices = rng.permutation(held_out)[: settings.queries]
    reference_indices = rng.permutation(splits.train)[: settings.references]
    queries, origin = cache.read_images(query_indices), f"{settings.score_on} images"
    if settings.affnist and settings.score_on == "test":
        origin = "digits from the given affNIST files"
    if distort:
        queries = affnist.distort_images(queries, settings.seed)
        origin += " with generated affine distortions (not the published affNIST set)"
    return ClassificationData(
        references=cache.read_images(reference_indices),
        reference_labels=labels[reference_indices],
        queries=queries,
        query_labels=labels[query_indices],
        image_size=size,
        origin=origin,
        intensity=cache.intensity.get_config(),
        split_description=splits.description,
        fingerprint=cache.fingerprint,
    )


def _join_test_source(
    records: Iterable[ImageRecord], settings: ClassifySettings
) -> Iterator[ImageRecord]:
    """Chain both sources, so that they share one scaling and their duplicates are found."""
    if settings.affnist:
        test_records = affnist.read_affnist(Path(settings.affnist).expanduser())
    else:
        test_settings = dataclasses.replace(settings, data=settings.test_data)
        test_records = loading.read_records(test_settings, (), "middle")
    return itertools.chain(
        (dataclasses.replace(x, split=x.split or "train") for x in records if x.split != "test"),
        # Subject names are local to a source.
        (dataclasses.replace(x, split="test", subject=None) for x in test_records),
    )


def _validate_label(record: ImageRecord) -> ImageRecord:
    if record.label is None:
        raise UserError(
            f"{record.name} has no label; put each class in a subdirectory, or add an array `y` "
            "to the .npz"
        )
    return record


def _cache_framed_images(records: Iterable[ImageRecord], size: int, frame_size: int) -> ImageCache:
    startup.load_tensorflow()
    from keras_wiener import backend
    from keras_wiener_applications.experiments.classify.inference import Framing

    # The cache reads NaN as black, whose value is known only after the last image.
    fit_to_frame = backend.cache_traces(
        functools.partial(Framing(size, frame_size).fit_to_frame, background=np.nan),
        dynamic_axes="spatial",
    )
    return ImageCache(records, lambda batch: fit_to_frame(np.stack(batch, dtype="float32")).numpy())
