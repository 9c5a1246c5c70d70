"""Serves one method of a finished `reconstruct` run."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_wiener import inverse
from keras_wiener.serving import Service, builders
from keras_wiener.serving.signatures import assert_finite
from keras_wiener_applications.errors import UserError, wrap_read_errors
from keras_wiener_applications.experiments.reconstruct import methods, simulation
from keras_wiener_applications.experiments.reconstruct.method_specs import CRITIC_FILE, METHOD_SPECS
from keras_wiener_applications.experiments.reconstruct.settings import ReconstructSettings
from keras_wiener_applications.runs import directory, stored_models


def build_method_service(run: Path, metrics: dict[str, Any], name: str | None) -> Service:
    """Return the service of the method `name`; by default the critic, or else TV."""
    results, channel_count = metrics["results"], metrics["data"]["shape"][-1]
    names = [key for key in results if METHOD_SPECS[key].is_exportable]
    name = name or next((key for key in ("adversarial", "tv", *names) if key in names), "tv")
    if name not in names:
        raise UserError(
            f"{run} has no method {name!r} to export; it has {', '.join(names) or 'none'}"
        )
    with wrap_read_errors(run / directory.OPERATOR):
        config = json.loads((run / directory.OPERATOR).read_text("utf-8"))
        operator = keras.saving.deserialize_keras_object(config)
    spec, settings = METHOD_SPECS[name], ReconstructSettings(**metrics["settings"])
    if spec.kind == "unet":
        network = stored_models.load_model(run / f"{name}.keras")
        simulator = simulation.MeasurementSimulator(operator, settings)
        return _build_unet_service(network, simulator, channel_count)
    critic = methods.load_critic(run / CRITIC_FILE) if spec.uses_critic else None
    factor = 1.0 if critic else results[name].get("weight_factor", 1.0)  # A critic stores its own.
    method = methods.Variational(name, operator, settings, critic, factor)
    return builders.build_reconstruction_service(
        operator,
        regularizer=method.regularizer,
        noise_level=method.noise_level,
        channels=channel_count,
        **method.options,
    )


def _build_unet_service(
    network: keras.Model, simulator: simulation.MeasurementSimulator, channel_count: int
) -> Service:
    operator = simulator.operator
    endpoints = builders.build_reconstruction_service(operator, channels=channel_count).endpoints

    def postprocess_measurements(measurements: tf.Tensor) -> dict[str, tf.Tensor]:
        values = assert_finite(measurements)
        values = inverse.from_channels(values) if operator.is_complex else values
        return {"images": network(simulator.estimate_directly(values))}

    endpoint = dataclasses.replace(endpoints["pseudo_inverse"], function=postprocess_measurements)
    return Service({**endpoints, "reconstruct": endpoint}, [network])
