"""The preprocessing of classification, for fitting, `apply` and `export` alike."""

import dataclasses
from typing import Any, Self

import tensorflow as tf

from keras_wiener.serving import Endpoint, Service, builders, image_codec


@dataclasses.dataclass(frozen=True)
class Framing:
    """Fits a whole image into a square of side `size`, centered in one of side `frame_size`."""

    size: int
    frame_size: int

    @classmethod
    def from_metrics(cls, metrics: dict[str, Any]) -> Self:
        return cls(metrics["data"]["size"], metrics["data"]["shape"][0])

    def fit_to_frame(self, images: tf.Tensor, background: float = 0.0) -> tf.Tensor:
        """Resize a batch, extend its edges to a square, and pad that with `background`.

        Images that already have the frame's size are unchanged.
        """
        sides = tf.shape(images)[1:3]
        scaled = tf.cast(sides * self.size, tf.float64) / tf.cast(tf.reduce_max(sides), tf.float64)
        inner_sides = tf.maximum(tf.cast(tf.round(scaled), tf.int32), 1)
        squares = tf.cond(
            tf.reduce_all(inner_sides == sides),
            lambda: images,
            lambda: tf.image.resize(images, inner_sides, antialias=True),
        )
        for axis in (0, 1):
            indices = tf.range(self.size) - (self.size - inner_sides[axis]) // 2
            indices = tf.clip_by_value(indices, 0, inner_sides[axis] - 1)
            squares = tf.gather(squares, indices, axis=axis + 1)
        margins = [(self.frame_size - self.size + extra) // 2 for extra in (0, 1)]
        padded = tf.pad(squares, [[0, 0], margins, margins, [0, 0]], constant_values=background)
        framed = tf.cond(tf.reduce_all(sides == self.frame_size), lambda: images, lambda: padded)
        return tf.ensure_shape(framed, (None, self.frame_size, self.frame_size, images.shape[-1]))


def build_classification_service(classifier: Any, metrics: dict[str, Any]) -> Service:
    endpoints = dict(builders.build_classifier_service(classifier).endpoints)
    framing, shape = Framing.from_metrics(metrics), metrics["data"]["shape"]

    def prepare_file(file: tf.Tensor) -> tf.Tensor:
        return framing.fit_to_frame(image_codec.decode_image(file, shape[-1])[None])[0]

    def classify_files(files: tf.Tensor) -> Any:
        images = image_codec.map_files(prepare_file, files, tf.TensorSpec(shape))
        return endpoints["classify"].function(images)

    if shape[-1] in (1, 3):
        inputs = {"image_bytes": image_codec.make_file_input()}
        endpoints["classify_bytes"] = Endpoint(classify_files, inputs)
    return Service(endpoints)
