"""A service that scores candidate images against references, at any size."""

import numpy as np
import tensorflow as tf

from keras_wiener import backend, filters, image_quality, shift
from keras_wiener.serving import image_codec
from keras_wiener.serving.signatures import Endpoint, Input, Service, assert_finite

_MAX_LAG = 16
_FILTER_SIZE = 2 * _MAX_LAG + 1
# Noise and ringing take images in [0, 1] this far outside it without changing their data range.
_UNIT_RANGE_MARGIN = 0.5


def comparison_service() -> Service:
    """Return a service that scores images against references.

    `compare` takes tensors and infers each reference's data range, `compare_with_range` takes the
    range as an input, and `compare_bytes` takes image files.

    Returns:
        A service whose signatures all return `data_range`; `mae`, `mse`, `psnr`, `ssim` and
        `wiener`, of the images divided by that range; the `shift`; and the `filter`, averaged over
        channels, on 33 x 33 lags.
    """
    image = Input((None, None, None), example=np.zeros((32, 32, 1)))
    images = {"reference": image, "candidate": image}
    files = dict.fromkeys(("reference_bytes", "candidate_bytes"), image_codec.make_file_input())
    # One graph serves all three signatures.
    specs = [tf.TensorSpec([None] * 4)] * 2
    score_images = tf.function(_compute_scores, input_signature=specs, autograph=False)

    def compare_images(
        references: tf.Tensor, candidates: tf.Tensor, data_ranges: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        references, candidates = assert_finite(references), assert_finite(candidates)
        if data_ranges is None:
            data_ranges = _infer_data_ranges(references)
        is_valid = tf.math.is_finite(data_ranges) & (data_ranges > 0)
        data_ranges = backend.assert_all(is_valid, "`data_range` must be > 0.", data_ranges)
        scale = data_ranges[:, None, None, None]
        return score_images(references / scale, candidates / scale) | {"data_range": data_ranges}

    def compare_file_pair(pair: tuple[tf.Tensor, tf.Tensor]) -> dict[str, tf.Tensor]:
        reference = image_codec.decode_scaled(pair[0], 3)
        shared_level = tf.where(reference.bit_depth == 16, reference.white_level, 0.0)
        candidate = image_codec.decode_image(pair[1], 3, shared_level)
        scores = score_images(reference.image[None], candidate[None])
        return {name: x[0] for name, x in scores.items()} | {"data_range": reference.white_level}

    return Service(
        {
            "compare": Endpoint(compare_images, images),
            "compare_with_range": Endpoint(
                compare_images, images | {"data_range": Input((), example=1.0)}
            ),
            "compare_bytes": Endpoint(
                lambda *pairs: image_codec.map_files(compare_file_pair, pairs), files
            ),
        }
    )


def _infer_data_ranges(references: tf.Tensor) -> tf.Tensor:
    """Return 1 for values near [0, 1], a file's white level for its integers, else the span."""
    low, high = tf.reduce_min(references, [1, 2, 3]), tf.reduce_max(references, [1, 2, 3])
    is_unit = (low >= -_UNIT_RANGE_MARGIN) & (high <= 1 + _UNIT_RANGE_MARGIN)
    is_integer = tf.reduce_all(references == tf.round(references), [1, 2, 3])
    fits_file = is_integer & (low >= 0) & (high < 2**16)
    span = tf.where(high > low, high - low, tf.abs(high))
    return tf.where(is_unit, 1.0, tf.where(fits_file, image_codec.compute_white_level(high), span))


def _compute_scores(references: tf.Tensor, candidates: tf.Tensor) -> dict[str, tf.Tensor]:
    shape, min_size = tf.shape(references), image_quality.SSIM_WINDOW_SIZE
    is_valid = tf.reduce_all(shape == tf.shape(candidates)) & (shape[1:3] >= min_size)
    message = f"Both images must have the same shape, with at least {min_size} pixels per side."
    pair = [backend.assert_all(is_valid, message, images) for images in (references, candidates)]
    kernels = filters.wiener_filter(*pair, max_lag=_MAX_LAG, rank=2, data_format="channels_last")
    kernels = tf.reduce_mean(kernels, -1)
    # An image smaller than the filter has fewer lags.
    before = _MAX_LAG - tf.shape(kernels)[1:] // 2
    after = _FILTER_SIZE - tf.shape(kernels)[1:] - before
    kernels = tf.pad(kernels, tf.pad(tf.stack([before, after], 1), [[1, 0], [0, 0]]))
    scores = image_quality.compute_pixel_scores(*pair)
    shifts = shift.estimate_shift(*pair, rank=2, data_format="channels_last")
    return {name: tf.ensure_shape(score, [None]) for name, score in scores.items()} | {
        "shift": tf.ensure_shape(shifts, [None, 2]),
        "filter": tf.ensure_shape(kernels, [None, _FILTER_SIZE, _FILTER_SIZE]),
    }
