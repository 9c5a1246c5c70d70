"""Selects the service for a finished run of any experiment."""

from pathlib import Path
from typing import Any

import keras_wiener as kw
from keras_wiener.serving import Service, builders
from keras_wiener.serving.file_signatures import add_file_signatures
from keras_wiener_applications.data.intensity import get_16_bit_white_level
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.classify.inference import build_classification_service
from keras_wiener_applications.experiments.impute.inference import build_imputation_service
from keras_wiener_applications.experiments.reconstruct import simulation
from keras_wiener_applications.experiments.reconstruct.inference import build_method_service
from keras_wiener_applications.runs import directory, stored_models


def build_run_service(run: Path, metrics: dict[str, Any], model_name: str | None) -> Service:
    """Return the service of the run's model `model_name`, or of its default model."""
    experiment = metrics["experiment"]
    if model_name and experiment in ("classify", "generate"):
        raise UserError(f"a run of `{experiment}` has one model to export; omit --model")
    if experiment == "reconstruct":
        return build_method_service(run, metrics, model_name)
    if experiment == "generate":
        return _build_generation_service(run, metrics)
    if experiment == "classify":
        classifier = stored_models.load_classifier(run / directory.CLASSIFIER)
        return build_classification_service(classifier, metrics)
    network = stored_models.load_model(stored_models.choose_model(run, metrics, model_name))
    if experiment == "impute":
        return build_imputation_service(network, metrics)
    service = builders.build_model_service(network)
    if not _has_image_channels(metrics):
        return service
    white_level = get_16_bit_white_level(metrics["intensity"]["scaling"])
    return add_file_signatures(service, white_level)


def _build_generation_service(run: Path, metrics: dict[str, Any]) -> Service:
    settings, decoder = metrics["settings"], None
    if settings["space"] == "codes":
        decoder = stored_models.load_model(run / "autoencoder.keras").get_layer("decoder")
    return builders.build_sampler_service(
        kw.WienerDiffusion(
            simulation.read_array(str(run / "references.npy")), rank=None if decoder else 2
        ),
        decoder=decoder,
        images=_has_image_channels(metrics),
        steps=settings["diffusion_steps"],
    )


def _has_image_channels(metrics: dict[str, Any]) -> bool:
    return metrics["data"]["shape"][-1] in (1, 3)
