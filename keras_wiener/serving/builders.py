"""Builds the service for each kind of object that `export` accepts."""

from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from keras_wiener import backend, inverse, validation
from keras_wiener.backend import TensorLike
from keras_wiener.serving import image_codec
from keras_wiener.serving.file_signatures import add_file_signatures, is_image_shape
from keras_wiener.serving.signatures import Endpoint, Input, Service, assert_finite
from keras_wiener.serving.tensor_names import get_tensor_names

if TYPE_CHECKING:
    from keras_wiener.diffusion import WienerDiffusion
    from keras_wiener.neighbors.classifier import WienerNeighborsClassifier


def build_model_service(
    model: keras.Model, *, example: Any = None, images: bool = False
) -> Service:
    """Serve `predict`, or an autoencoder's `reconstruct`, `encode` and `decode`.

    An autoencoder has one input, and layers named `encoder` and `decoder`. Its tensors are always
    named `inputs`, `codes` and `outputs`. The options are those of `export`.
    """
    input_structure = _describe_inputs(model, example)
    flat_inputs = keras.tree.flatten(input_structure)
    layers = {layer.name: layer for layer in model.layers}
    is_autoencoder = len(flat_inputs) == 1 and {"encoder", "decoder"} <= set(layers)
    output_symbols = [] if is_autoencoder else getattr(model, "outputs", [])

    def predict_outputs(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(keras.tree.pack_sequence_as(input_structure, list(tensors)), training=False)
        names = get_tensor_names(outputs, output_symbols, "outputs")
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))

    if is_autoencoder:
        encoder, decoder = layers["encoder"], layers["decoder"]
        inputs = {"inputs": flat_inputs[0]}
        codes = {"codes": Input(encoder(flat_inputs[0].make_example_batch()).shape[1:])}
        endpoints = {
            "reconstruct": Endpoint(predict_outputs, inputs),
            "encode": Endpoint(lambda x: {"codes": encoder(x, training=False)}, inputs),
            "decode": Endpoint(lambda z: {"outputs": decoder(z, training=False)}, codes),
        }
    else:
        input_names = get_tensor_names(input_structure, getattr(model, "inputs", []), "inputs")
        inputs = dict(zip(input_names, flat_inputs, strict=True))
        endpoints = {"predict": Endpoint(predict_outputs, inputs)}
    service = Service(endpoints, [model])
    return add_file_signatures(service) if images else service


def _describe_inputs(model: keras.Model, example: Any) -> Any:
    """Return `Input`s in the structure that the model is called with."""

    def describe_batch(batch: TensorLike) -> Input:
        batch = tf.convert_to_tensor(batch)
        dtype = "float32" if batch.dtype.is_floating else batch.dtype
        return Input(batch.shape[1:], dtype, batch[0].numpy())

    def describe_symbol(symbol: keras.KerasTensor) -> Input:
        is_half_precision = symbol.dtype in ("float16", "bfloat16")
        return Input(symbol.shape[1:], "float32" if is_half_precision else symbol.dtype)

    if example is not None:
        return keras.tree.map_structure(describe_batch, example)
    if not model.built:
        raise validation.make_argument_error(
            "model", "a model that has been built or trained", "an unbuilt model"
        )
    if not getattr(model, "inputs", None):
        raise validation.make_argument_error(
            "example", "a batch of inputs, for a subclassed model", "example=None"
        )
    symbols = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    return keras.tree.map_structure(describe_symbol, symbols)


def build_classifier_service(classifier: WienerNeighborsClassifier) -> Service:
    """Serve a fitted classifier as `classify`."""
    with backend.use_cpu_algorithms():
        classify = classifier.tensor_function()
    example = classifier.references_[0].astype("float32")
    endpoint = Endpoint(
        lambda signals: classify(assert_finite(signals)),
        {"signals": Input(example.shape, example=example)},
    )
    return Service({"classify": endpoint})


def build_sampler_service(
    diffusion: WienerDiffusion,
    *,
    decoder: keras.Model | None = None,
    images: bool = False,
    weights: TensorLike | None = None,
    steps: int | None = None,
    schedule: Any = None,
) -> Service:
    """Serve `sample`, which takes one seed per row. The options are those of `export`."""
    with backend.use_cpu_algorithms():
        sample_from_seeds = diffusion.seeded(weights=weights, steps=steps, schedule=schedule)

    def generate_samples(seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        samples = sample_from_seeds(backend.assert_all(seeds >= 0, "`seeds` must be >= 0.", seeds))
        if decoder is None:
            return {"samples": samples}
        return {"samples": decoder(samples, training=False), "codes": samples}

    def generate_files(seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        samples = generate_samples(seeds)["samples"]
        samples = samples[..., None] if samples.shape.rank == 3 else samples
        if not is_image_shape(samples.shape[1:]):
            raise validation.make_argument_error(
                "images", "samples that are gray or RGB images", f"shape {samples.shape}"
            )
        return {"image_bytes": image_codec.map_files(image_codec.encode_png, samples)}

    inputs = {"seeds": Input((), "int64")}
    endpoints = {"sample": Endpoint(generate_samples, inputs)}
    if images:
        endpoints["sample_bytes"] = Endpoint(generate_files, inputs)
    return Service(endpoints, [decoder] if decoder else [])


def build_reconstruction_service(
    operator: inverse.Operator,
    *,
    regularizer: Any = None,
    noise_level: float | None = None,
    channels: int = 1,
    **solver_options: Any,
) -> Service:
    """Serve `reconstruct` and `pseudo_inverse`. `solver_options` go to `inverse.reconstruct`.

    A complex tensor is represented by its real channels followed by its imaginary channels.
    """
    regularizer = inverse.TV() if regularizer is None else regularizer
    *sizes, operator_channels = operator.measurement_shape if operator.shape else (None,) * 3
    channels = operator_channels or validation.validate_int("channels", channels)
    inputs = {"measurements": Input((*sizes, channels * (1 + operator.is_complex)))}

    def read_measurements(values: tf.Tensor) -> tf.Tensor:
        return inverse.from_channels(values) if operator.is_complex else values

    def make_outputs(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"images": inverse.to_channels(images) if operator.is_complex else images}

    def reconstruct_images(values: tf.Tensor, level: Any = noise_level) -> dict[str, tf.Tensor]:
        measurements = read_measurements(values)
        return make_outputs(
            inverse.reconstruct(
                operator, measurements, regularizer, noise_level=level, **solver_options
            )
        )

    def apply_pseudo_inverse(values: tf.Tensor) -> dict[str, tf.Tensor]:
        return make_outputs(operator.pseudo_inverse(read_measurements(assert_finite(values))))

    needs_noise_level = regularizer.weight is None and noise_level is None
    level_input = {"noise_level": Input((), example=1.0)} if needs_noise_level else {}
    endpoints = {
        "reconstruct": Endpoint(reconstruct_images, inputs | level_input),
        "pseudo_inverse": Endpoint(apply_pseudo_inverse, inputs),
    }
    return Service(endpoints, [regularizer] if isinstance(regularizer, keras.Model) else [])
