"""Wraps endpoints on image tensors as endpoints on image files."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from keras_wiener import validation
from keras_wiener.serving import image_codec
from keras_wiener.serving.signatures import Endpoint, Service

_CODES = "codes"  # Latent codes stay tensors, even where they have an image's shape.


def add_file_signatures(service: Service, white_level_16bit: float | None = None) -> Service:
    """Return `service` with a `NAME_bytes` endpoint for each endpoint `NAME`.

    An image input becomes `image_bytes`: files, scaled by `image_codec.decode_scaled`, and cropped
    and resized if the input's size is fixed. Image outputs become PNGs with the input file's bit
    depth and units, named `image_bytes`, or `NAME_bytes` among several outputs.

    Args:
        service: Each endpoint has one input: `codes`, or images of shape `(height, width, 1 or 3)`
            with 0 for black and 1 for white.
        white_level_16bit: The white level of 16-bit files. By default it is inferred per file.
            If it is set, an endpoint that takes `codes` returns 16-bit files.

    Raises:
        ValueError: If an endpoint has other inputs.
    """
    file_endpoints = {
        f"{name}_bytes": _make_file_endpoint(endpoint, white_level_16bit)
        for name, endpoint in service.endpoints.items()
    }
    return Service({**service.endpoints, **file_endpoints}, service.models)


def is_image_shape(shape: Sequence[int | None]) -> bool:
    """Whether `shape` is `(height, width, 1 or 3)`."""
    return len(shape) == 3 and shape[-1] in (1, 3)


def _make_file_endpoint(endpoint: Endpoint, white_level_16bit: float | None) -> Endpoint:
    (input_name, tensor_input), *other_inputs = endpoint.inputs.items()
    if other_inputs or not (input_name == _CODES or is_image_shape(tensor_input.shape)):
        expected = "a model with one input, of shape (height, width, 1 or 3)"
        shapes = {name: tuple(item.shape) for name, item in endpoint.inputs.items()}
        raise validation.make_argument_error("images", expected, f"inputs {shapes}")

    def encode_outputs(
        outputs: Mapping[str, tf.Tensor], bit_depths: tf.Tensor, white_levels: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        results = {}
        for name, values in outputs.items():
            if name != _CODES and is_image_shape(values.shape[1:]):
                # An overshoot would raise the white level that a reader infers from the file.
                values = tf.minimum(values, 1) if white_level_16bit is None else values
                name = "image_bytes" if len(outputs) == 1 or name == "outputs" else f"{name}_bytes"
                values = image_codec.map_files(
                    lambda row: image_codec.encode_png(*row),
                    (values, bit_depths, white_levels),
                    tf.TensorSpec((), tf.string),
                )
            results[name] = values
        return results

    def decode_codes(codes: tf.Tensor) -> dict[str, tf.Tensor]:
        encoding = (8, 255.0) if white_level_16bit is None else (16, float(white_level_16bit))
        rows = (tf.fill(tf.shape(codes)[:1], value) for value in encoding)
        return encode_outputs(endpoint.function(codes), *rows)

    if input_name == _CODES:
        return Endpoint(decode_codes, endpoint.inputs)
    height, width, channels = tensor_input.shape

    def decode_file(file: tf.Tensor) -> image_codec.ScaledImage:
        scaled = image_codec.decode_scaled(file, channels, white_level_16bit)
        image = scaled.image
        if height and width:
            image = image_codec.crop_and_resize(image, height, width)
        return scaled._replace(image=tf.ensure_shape(image, tensor_input.shape))

    def process_file(file: tf.Tensor) -> dict[str, tf.Tensor]:
        image, *encoding = (value[None] for value in decode_file(file))
        outputs = encode_outputs(endpoint.function(image), *encoding)
        return {name: output[0] for name, output in outputs.items()}

    def process_files(files: tf.Tensor) -> dict[str, tf.Tensor]:
        if not (height and width):
            return image_codec.map_files(process_file, files)
        images, *encoding = image_codec.map_files(decode_file, files)
        return encode_outputs(endpoint.function(images), *encoding)

    example_shape = tensor_input.make_example_batch().shape
    example = image_codec.make_file_input(*example_shape[1:3])
    return Endpoint(process_files, {"image_bytes": example})
