"""Full-reference image quality: SSIM, PSNR and pixel errors, with an optional validity mask."""

import functools

import numpy as np
import tensorflow as tf

from keras_wiener import backend, losses, validation
from keras_wiener.backend import TensorLike

SSIM_WINDOW_SIZE = 11
_SSIM_WINDOW_STD = 1.5
_LUMINANCE_CONSTANT = 0.01**2
_CONTRAST_CONSTANT = 0.03**2
_MIN_MSE = 1e-10  # Caps PSNR at 100 dB, which keeps means and JSON finite.
_MAX_UNSPLIT_LENGTH = 256
_BLOCK_LENGTH = 64


def compute_ssim(
    references: TensorLike, candidates: TensorLike, valid_mask: TensorLike | None = None
) -> tf.Tensor:
    """Return the structural similarity (Wang et al., 2004) of each pair of images.

    The window is an 11 x 11 Gaussian with a standard deviation of 1.5. The result is the mean over
    channels and over the windows that lie inside the image, and is differentiable.

    Args:
        references: Shape `(batch, height, width, channels)`, divided by the data range. Values
            may lie outside [0, 1].
        candidates: The same shape and scale as `references`.
        valid_mask: Boolean, shape `(batch, height, width)`. Invalid pixels may hold NaN. Only
            windows without an invalid pixel count; in an image that has none, each window is
            renormalized over its valid pixels. By default every pixel is valid.

    Returns:
        Shape `(batch,)`; float64 if an input is float64, otherwise float32.

    Raises:
        ValueError: If the shapes differ, or a side is shorter than `SSIM_WINDOW_SIZE`.
    """
    return _compute_ssim(*_validate_images(references, candidates, valid_mask))


def compute_pixel_scores(
    references: TensorLike, candidates: TensorLike, valid_mask: TensorLike | None = None
) -> dict[str, tf.Tensor]:
    """Return the MAE, MSE, PSNR, SSIM and default Wiener loss of each pair of images.

    Args:
        references: Shape `(batch, height, width, channels)`, divided by the data range. Values
            may lie outside [0, 1].
        candidates: The same shape and scale as `references`.
        valid_mask: Boolean, shape `(batch, height, width)`. Invalid pixels influence no score,
            so a pair without a valid pixel scores as identical. By default every pixel is valid.

    Returns:
        `mae`, `mse`, `psnr` (at most 100 dB), `ssim` and `wiener`, each of shape `(batch,)`.

    Raises:
        ValueError: If the shapes differ, or a side is shorter than `SSIM_WINDOW_SIZE`.
    """
    references, candidates, mask = _validate_images(references, candidates, valid_mask)
    dtype = references.dtype
    loss = losses.WienerLoss(rank=2, data_format="channels_last", reduction=None, dtype=dtype.name)
    wiener = loss(references, candidates, sample_weight=mask)
    batch_size, height, width, channels = backend.get_shape(references)
    error = tf.reshape(candidates - references, [batch_size, height, width * channels])
    mae, mse = _compute_mean(tf.abs(error)), _compute_mean(tf.square(error))
    if mask is not None:
        valid_fraction = _compute_mean(mask[..., 0])
        mae, mse, wiener = (tf.math.divide_no_nan(x, valid_fraction) for x in (mae, mse, wiener))
    return {
        "mae": mae,
        "mse": mse,
        "psnr": convert_to_psnr(mse),
        "ssim": _compute_ssim(references, candidates, mask),
        "wiener": wiener,
    }


def convert_to_psnr(mse: TensorLike) -> tf.Tensor:
    """Return the PSNR in dB for a data range of 1, capped at 100 dB."""
    mse = tf.convert_to_tensor(mse)
    psnr = tf.math.log(tf.maximum(mse, _MIN_MSE)) * (-10 / np.log(10))
    return tf.where(mse <= _MIN_MSE, tf.constant(100, mse.dtype), psnr)


def _validate_images(
    references: TensorLike, candidates: TensorLike, valid_mask: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
    """Return the images with invalid pixels zeroed, and the mask as floats with a channel axis."""
    images = [tf.convert_to_tensor(x) for x in (references, candidates)]
    dtype = tf.float64 if any(x.dtype == tf.float64 for x in images) else tf.float32
    references, candidates = (tf.cast(x, dtype) for x in images)
    shape = references.shape
    expected = (
        "the shape of `references`, (batch, height, width, channels), with a height and width of "
        f"at least {SSIM_WINDOW_SIZE}"
    )
    if (
        shape.rank != 4
        or not shape.is_compatible_with(candidates.shape)
        or any(size is not None and size < SSIM_WINDOW_SIZE for size in shape[1:3])
    ):
        raise validation.make_argument_error(
            "candidates", expected, f"shapes {shape} and {candidates.shape}"
        )
    if not (shape[1:].is_fully_defined() and candidates.shape[1:].is_fully_defined()):
        sizes = tf.shape(references)
        is_valid = tf.reduce_all(sizes == tf.shape(candidates)) & (sizes[1:3] >= SSIM_WINDOW_SIZE)
        references, candidates = (
            backend.assert_all(is_valid, f"`candidates` must have {expected}.", x)
            for x in (references, candidates)
        )
    if valid_mask is None:
        return references, candidates, None
    mask = tf.cast(valid_mask, tf.bool)
    if not shape[:3].is_compatible_with(mask.shape):
        raise validation.make_argument_error(
            "valid_mask", f"shape {shape[:3]}", f"shape {mask.shape}"
        )
    mask, zero = mask[..., None], tf.zeros((), dtype)
    return tf.where(mask, references, zero), tf.where(mask, candidates, zero), tf.cast(mask, dtype)


def _compute_ssim(
    references: tf.Tensor, candidates: tf.Tensor, mask: tf.Tensor | None
) -> tf.Tensor:
    """Compute SSIM from the images' sum and difference, which keeps a small 1 - SSIM accurate."""
    # A GPU's float32 matrix products (TF32) keep 10 bits, too few for a variance.
    dtype = tf.float64 if backend.is_gpu_available() else references.dtype

    def convert_to_planes(images: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.cast(images, dtype), [0, 3, 1, 2])

    if mask is not None:
        mask = convert_to_planes(mask)
        coverage = _apply_window(mask)

    def compute_local_mean(planes: tf.Tensor) -> tf.Tensor:
        means = _apply_window(planes)
        return means if mask is None else tf.math.divide_no_nan(means, coverage)

    def compute_local_moments(planes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the squared mean and the variance. Centering limits the variance's rounding."""
        offset = tf.reduce_mean(tf.stop_gradient(planes), [2, 3], keepdims=True)
        if mask is None:
            centered = planes - offset
        else:
            offset = tf.math.divide_no_nan(offset, tf.reduce_mean(mask, [2, 3], keepdims=True))
            centered = (planes - offset) * mask
        mean = compute_local_mean(centered)
        return tf.square(mean + offset), compute_local_mean(tf.square(centered)) - tf.square(mean)

    y, x = convert_to_planes(references), convert_to_planes(candidates)
    sum_power, sum_variance = compute_local_moments(x + y)
    error_power, error_variance = compute_local_moments(x - y)
    luminance = 0.5 - error_power / (sum_power + error_power + 2 * _LUMINANCE_CONSTANT)
    contrast = 0.5 - error_variance / (sum_variance + error_variance + 2 * _CONTRAST_CONSTANT)
    similarity = luminance * contrast  # Each factor is half of the usual one.
    if mask is None:
        return tf.cast(4 * _compute_mean(similarity), references.dtype)
    is_complete = _apply_window(1 - mask) == 0
    has_complete = tf.reduce_any(is_complete, [2, 3], keepdims=True)
    weights = tf.where(has_complete, tf.cast(is_complete, dtype), coverage)
    distance = _compute_mean((1 - 4 * similarity) * weights)
    return tf.cast(1 - tf.math.divide_no_nan(distance, _compute_mean(weights)), references.dtype)


def _compute_mean(values: tf.Tensor) -> tf.Tensor:
    """Average each sample. Rows accumulate in float64, so rounding does not grow with size."""
    row_means = tf.cast(tf.reduce_mean(values, -1), tf.float64)
    return tf.cast(tf.reduce_mean(row_means, list(range(1, row_means.shape.rank))), values.dtype)


def _apply_window(planes: tf.Tensor) -> tf.Tensor:
    """Return the "valid" Gaussian convolution of the last two axes, with those axes swapped."""
    return _convolve_rows(tf.linalg.matrix_transpose(_convolve_rows(planes)))


def _convolve_rows(planes: tf.Tensor) -> tf.Tensor:
    """Convolve the last axis by a banded matrix product, in blocks so that the cost is linear."""
    *leading, length = backend.get_shape(planes)
    if isinstance(length, int) and length <= _MAX_UNSPLIT_LENGTH:
        return planes @ tf.constant(_make_band_matrix(length), planes.dtype)
    overlap = SSIM_WINDOW_SIZE - 1
    block_count = -(-length // _BLOCK_LENGTH)
    padding = [[0, 0]] * len(leading) + [[0, block_count * _BLOCK_LENGTH - length]]
    blocks = tf.reshape(tf.pad(planes, padding), [-1, block_count, _BLOCK_LENGTH])
    # Each block also reads the start of the next. The last wraps around, in outputs that are cut.
    next_starts = tf.roll(blocks[..., :overlap], -1, 1)
    band = _make_band_matrix(_BLOCK_LENGTH + overlap)
    rows = tf.add_n(
        [
            tf.reshape(part, [-1, len(matrix)]) @ tf.constant(matrix, planes.dtype)
            for part, matrix in ((blocks, band[:-overlap]), (next_starts, band[-overlap:]))
        ]
    )
    return tf.reshape(rows, [*leading, block_count * _BLOCK_LENGTH])[..., : length - overlap]


@functools.lru_cache(maxsize=16)
def _make_band_matrix(length: int) -> np.ndarray:
    """Return the matrix whose column `j` holds the window, starting at row `j`."""
    radius = SSIM_WINDOW_SIZE // 2
    offsets = np.subtract.outer(np.arange(length), np.arange(radius, length - radius))
    band = np.exp(-(offsets**2) / (2 * _SSIM_WINDOW_STD**2)) * (np.abs(offsets) <= radius)
    return band / band.sum(0)
