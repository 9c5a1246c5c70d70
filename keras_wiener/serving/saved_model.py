"""Writes a service as the next version of a TF-Serving model."""

import annotationlib
import contextlib
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_wiener import backend, inverse, validation
from keras_wiener.backend import TensorLike
from keras_wiener.serving import builders, model_repository, portable_graph, warm_up
from keras_wiener.serving.signatures import Service


def export(
    model: Any,
    path: str | os.PathLike[str],
    *,
    mount: str = "/models",
    images: bool = False,
    example: Any = None,
    decoder: keras.Model | None = None,
    weights: TensorLike | None = None,
    steps: int | None = None,
    schedule: Any = None,
    regularizer: Any = None,
    noise_level: float | None = None,
    channels: int | None = None,
    nonnegative: bool = False,
    data_term: inverse.WienerDataTerm | None = None,
    initial: TensorLike | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
) -> Path:
    """Write `model` as the next numbered version in `path`, and list it in `models.config`.

    The version is published only after the written files have loaded and answered their warm-up
    requests on a CPU without XLA. The graph uses the CPU's algorithms even if a GPU is visible.

    Args:
        model: A Keras model, a fitted `WienerNeighborsClassifier`, a `WienerDiffusion`, an
            `inverse.Operator`, or a `Service` such as `comparison_service()`.
        path: The model's directory, such as `saved_models/denoiser`. Its last component is the
            model's name, and its parent holds `models.config`.
        mount: The absolute path at which the server sees that parent. The default is `/models`.
        images: For a Keras model or a diffusion on images in [0, 1]: also add signatures that take
            or return image files. The default is False.
        example: For a Keras model: a batch of inputs, which fixes their shapes and supplies the
            warm-up request. A subclassed model requires it. The default is a row of zeros.
        decoder: For a diffusion: a model that maps each sample to the output. The default is none.
        weights: For a diffusion: as in `WienerDiffusion.sample`.
        steps: For a diffusion: as in `WienerDiffusion.sample`.
        schedule: For a diffusion: as in `WienerDiffusion.sample`.
        regularizer: For an operator: the regularizer. The default is `inverse.TV()`.
        noise_level: For an operator: as in `inverse.reconstruct`. If neither it nor the
            regularizer's weight is set, `noise_level` becomes an input of each request row.
        channels: For an operator that does not fix it: the number of channels. The default is 1.
        nonnegative: For an operator: as in `inverse.reconstruct`.
        data_term: For an operator: as in `inverse.reconstruct`.
        initial: For an operator: as in `inverse.reconstruct`.
        tolerance: For an operator: as in `inverse.reconstruct`.
        max_iterations: For an operator: as in `inverse.reconstruct`.

    Returns:
        The new version's directory.

    Raises:
        ValueError: If an argument or `models.config` is invalid, or a stock server could not run
            the model.
        OSError: If the files cannot be written.
    """
    options = {
        "images": images or None,
        "example": example,
        "decoder": decoder,
        "weights": weights,
        "steps": steps,
        "schedule": schedule,
        "regularizer": regularizer,
        "noise_level": noise_level,
        "channels": channels,
        "nonnegative": nonnegative or None,
        "data_term": data_term,
        "initial": initial,
        "tolerance": tolerance,
        "max_iterations": max_iterations,
    }
    model_directory = _validate_destination(path, mount)
    with backend.use_cpu_algorithms(), tf.device("/CPU:0"):
        service = _build_service(model, {k: v for k, v in options.items() if v is not None})
        with _disable_cudnn(service):
            version_directory = _write_version(service, model_directory)
    model_repository.register_model(model_directory, mount)
    return version_directory


def _validate_destination(path: str | os.PathLike[str], mount: str) -> Path:
    directory = Path(path).expanduser().absolute()
    if not re.fullmatch(r"\w[\w.-]*", directory.name, re.ASCII) or directory.name.isdigit():
        expected = (
            "a model's directory (not a version), named with ASCII letters, digits, `_`, `.` or `-`"
        )
        raise validation.make_argument_error("path", expected, f"path={str(path)!r}")
    if not mount.startswith("/"):
        raise validation.make_argument_error("mount", "an absolute path", f"mount={mount!r}")
    model_repository.read_config(directory.parent)  # Rejects an invalid file before any work.
    return directory


def _build_service(model: Any, options: dict[str, Any]) -> Service:
    build_service = _select_builder(model)
    supported = _get_parameter_names(build_service)
    if isinstance(model, inverse.Operator):
        supported |= _get_parameter_names(inverse.reconstruct)
    for name in options.keys() - supported:
        expected = f"no value, since it does not apply to a {type(model).__name__}"
        raise validation.make_argument_error(name, expected, f"{name}={options[name]!r}")
    return build_service(model, **options)


def _get_parameter_names(function: Callable[..., Any]) -> set[str]:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return set(signature.parameters)


def _select_builder(model: Any) -> Callable[..., Service]:
    def is_instance(module: str, name: str) -> bool:
        """Check the class without importing scikit-learn or TFP for a model that uses neither."""
        return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))

    if isinstance(model, Service):
        return lambda service: service
    if isinstance(model, inverse.Operator):
        return builders.build_reconstruction_service
    if isinstance(model, keras.Model):
        return builders.build_model_service
    if is_instance("keras_wiener.neighbors.classifier", "WienerNeighborsClassifier"):
        return builders.build_classifier_service
    if is_instance("keras_wiener.diffusion", "WienerDiffusion"):
        return builders.build_sampler_service
    expected = "a Keras model, a classifier, a diffusion, an operator or a `Service`"
    raise validation.make_argument_error("model", expected, type(model).__name__)


@contextlib.contextmanager
def _disable_cudnn(service: Service) -> Iterator[None]:
    """Keep recurrent layers from tracing cuDNN operations, which have no CPU kernel."""
    with contextlib.ExitStack() as stack:
        for model in service.models:
            for layer in model._flatten_layers():  # Keras has no public recursive traversal.
                if hasattr(layer, "use_cudnn"):
                    stack.callback(setattr, layer, "use_cudnn", layer.use_cudnn)
                    layer.use_cudnn = False
        yield


def _write_version(service: Service, model_directory: Path) -> Path:
    archive = keras.export.ExportArchive()
    for model in service.models:
        archive.track(model)
    for name, endpoint in service.endpoints.items():
        function = archive.add_endpoint(name, endpoint.call_with_validation, endpoint.make_specs())
        function.get_concrete_function()  # A tracing error is raised before anything is written.
    model_directory.mkdir(parents=True, exist_ok=True)
    # The server polls for numbered directories, so it ignores this one.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=model_directory) as temporary:
        staged_directory = Path(temporary, "version")
        try:
            save_options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            archive.write_out(str(staged_directory), save_options, verbose=False)
            meta_graph = _update_saved_model(staged_directory, service)
            warm_up.write_requests(staged_directory, model_directory.name, service)
        except (tf.errors.OpError, OSError) as error:
            raise OSError(f"cannot write {model_directory}: {_get_cause(error)}") from error
        warm_up.replay_requests(staged_directory, meta_graph)
        return model_repository.publish_version(staged_directory, model_directory)


def _get_cause(error: Exception) -> str:
    """Return the system's message, which TensorFlow formats as `PATH; MESSAGE [Op:NAME]`."""
    message = error.message if isinstance(error, tf.errors.OpError) else str(error)
    return message.rpartition("; ")[2].strip().partition("\n")[0].partition(" [Op:")[0]


def _update_saved_model(directory: Path, service: Service) -> Any:
    """Make the graph portable, restore the inputs' exact names, and return the `MetaGraphDef`."""
    file = directory / "saved_model.pb"
    saved_model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    meta_graph = saved_model.meta_graphs[0]
    portable_graph.make_portable(meta_graph.graph_def)
    endpoints = {"serving_default": next(iter(service.endpoints.values())), **service.endpoints}
    for signature_name, endpoint in endpoints.items():
        inputs = meta_graph.signature_def[signature_name].inputs
        for name, spec in zip(endpoint.inputs, endpoint.make_specs(), strict=True):
            if name != spec.name:
                inputs[name].CopyFrom(inputs[spec.name])
                del inputs[spec.name]
    file.write_bytes(saved_model.SerializeToString())
    (directory / "fingerprint.pb").unlink(missing_ok=True)  # It describes the original file.
    return meta_graph
