"""Writes a finished run's results for new files: all of them, or none."""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from keras_wiener_applications.data import transforms, writers
from keras_wiener_applications.data.intensity import ScalingRule
from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.sources import read_source
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.apply.scaling import ScalingLookup, resolve_scaling
from keras_wiener_applications.runs import directory, stored_models

_QUERY_BATCH_SIZE = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class ApplyRequest:
    """The arguments of `apply`."""

    run_directory: Path
    source: str
    output_directory: Path
    model_name: str | None
    output_format: str
    resize: bool


def apply_run(request: ApplyRequest) -> str:
    """Write the results, and return a description of what was written."""
    run, output = request.run_directory, request.output_directory
    metrics = directory.read_metrics(run)
    if metrics["experiment"] == "generate":
        raise UserError(f"{run} is a run of `generate`, which takes no input")
    if metrics["experiment"] == "reconstruct":
        raise UserError(f"{run} is a run of `reconstruct`; pass --measurements to that command")
    if request.resize and metrics["experiment"] != "compress":
        raise UserError("--resize applies only to a run of `compress`")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} is not empty; choose a new or empty directory as --out")
    is_classifier = metrics["experiment"] == "classify"
    write_results = _write_predictions if is_classifier else _write_images
    output.parent.mkdir(parents=True, exist_ok=True)
    # Inside an existing directory, since that may be a mount point that no rename can cross.
    staging_parent = output if output.exists() else output.parent
    with tempfile.TemporaryDirectory(dir=staging_parent, prefix=".partial-") as temporary_directory:
        staging = Path(temporary_directory, "output")
        staging.mkdir()
        count = write_results(request, metrics, staging)
        if output.exists():
            for child in staging.iterdir():
                child.rename(output / child.name)
        else:
            staging.rename(output)
    return f"{count} {'prediction' if is_classifier else 'image'}{'s' * (count != 1)}"


def _read_records(request: ApplyRequest, metrics: dict[str, Any]) -> Iterator[ImageRecord]:
    # A classifier labels a volume by the slices that it was fitted on.
    is_classifier = metrics["experiment"] == "classify"
    slices: Any = (metrics["settings"].get("slices") or "middle") if is_classifier else "all"
    records = tqdm(read_source(request.source, slices=slices), leave=False, disable=None)
    return map(transforms.detect_padding, records)


def _write_images(request: ApplyRequest, metrics: dict[str, Any], output: Path) -> int:
    model_path = stored_models.choose_model(request.run_directory, metrics, request.model_name)
    read_records = functools.partial(_read_records, request, metrics)
    restore_record: Callable[[ImageRecord], ImageRecord]
    network = stored_models.load_model(model_path)
    from keras_wiener_applications.experiments.apply import restoration

    if metrics["experiment"] == "compress":
        get_scaling = resolve_scaling(metrics["intensity"]["scaling"], read_records())
        restore_record = restoration.build_compressor(network, get_scaling, resize=request.resize)
    else:
        restore_record = restoration.build_imputer(network, metrics)
    output_format = request.output_format
    if request.resize and output_format == "same":  # A file's geometry does not survive a crop.
        output_format = "png"
    restored: Iterable[ImageRecord] = map(restore_record, read_records())
    if output_format == "png":
        get_window = resolve_scaling({"rule": ScalingRule.MEASURED_EXTREMES}, read_records())
        restored = (_convert_to_png(record, get_window) for record in restored)
    elif output_format == "npy":
        restored = map(_convert_to_npy, restored)
    counter = itertools.count()
    counted = (record for record, _ in zip(restored, counter, strict=False))
    for _, records in itertools.groupby(counted, lambda record: record.file or object()):
        writers.write_file(output, records)
    return next(counter)


def _convert_to_png(record: ImageRecord, get_window: ScalingLookup) -> ImageRecord:
    if record.pixels.shape[-1] not in (1, 3):
        raise UserError(f"{record.name} has {record.pixels.shape[-1]} channels; PNG holds 1 or 3")
    return ImageRecord(
        name=record.name,
        pixels=255 * np.nan_to_num(get_window(record).normalize_values(record.pixels)),
        dtype=np.uint8,
        alpha=record.alpha,
        file=SourceFile(f"{record.stem}.png", "png"),
    )


def _convert_to_npy(record: ImageRecord) -> ImageRecord:
    file = SourceFile(f"{record.stem}.npy", "npy")
    return ImageRecord(name=record.name, pixels=record.pixels, file=file)


def _write_predictions(request: ApplyRequest, metrics: dict[str, Any], output: Path) -> int:
    classifier = stored_models.load_classifier(request.run_directory / directory.CLASSIFIER)
    from keras_wiener import backend
    from keras_wiener_applications.experiments.classify.inference import Framing

    get_scaling = resolve_scaling(metrics["intensity"]["scaling"], _read_records(request, metrics))
    framing, channel_count = Framing.from_metrics(metrics), metrics["data"]["shape"][-1]
    fit_to_frame = backend.cache_traces(framing.fit_to_frame, dynamic_axes="spatial")

    def prepare_query(record: ImageRecord) -> np.ndarray:
        pixels = get_scaling(record).normalize_values(transforms.resample_to_square_pixels(record))
        if not transforms.can_convert_channels(pixels.shape[-1], channel_count):
            raise UserError(
                f"{record.name} has {pixels.shape[-1]} channels, but the model takes "
                f"{channel_count}"
            )
        pixels = transforms.convert_channels(pixels, channel_count).astype(np.float32)
        return np.nan_to_num(fit_to_frame(pixels[None]).numpy()[0])

    rows = []
    named_queries = ((x.name, prepare_query(x)) for x in _read_records(request, metrics))
    for batch in itertools.batched(named_queries, _QUERY_BATCH_SIZE, strict=False):
        names, queries = zip(*batch, strict=True)
        distances, indices = classifier.kneighbors(queries)
        labels = classifier.vote(distances, indices)
        for name, label, distance in zip(names, labels, distances[:, 0], strict=True):
            rows.append({"name": name, "label": str(label), "distance": float(distance)})
    directory.write_json(output / "predictions.json", rows)
    return len(rows)
