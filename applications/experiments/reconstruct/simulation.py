"""Each problem's operator, and how its measurements are simulated."""

import dataclasses
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import ndimage

from keras_wiener import inverse
from keras_wiener_applications.errors import UserError, wrap_read_errors
from keras_wiener_applications.experiments.reconstruct.settings import ReconstructSettings

FRAME_COUNT = 12
_ZOOM_AMPLITUDE, _SHIFT_AMPLITUDE = 0.06, 0.02


def read_array(path: str) -> np.ndarray:
    """Return the array in a `.npy` file, without unpickling."""
    with wrap_read_errors(path), Path(path).expanduser().open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def parse_angles(settings: ReconstructSettings) -> int | tuple[float, ...]:
    """Return `--angles` as a count if it is one integer, and otherwise as degrees."""
    if not settings.angles:
        raise UserError("--measurements of ct need --angles")
    first, *others = settings.angles
    return settings.angles if others or first % 1 else int(first)


def build_operator(settings: ReconstructSettings, shape: tuple[int, ...]) -> inverse.Operator:
    """Return the operator for images, or sequences, of this spatial shape."""
    if settings.problem == "ct":
        radon = inverse.Radon(shape, parse_angles(settings))
        return radon / radon.norm()
    if settings.problem == "denoise":
        return inverse.Identity()
    if settings.problem == "deblur":
        if settings.kernel:
            return inverse.Blur(shape, read_array(settings.kernel))
        return inverse.Blur(shape, inverse.gaussian_kernel(settings.blur))
    if settings.mask:
        mask = read_array(settings.mask)
        if mask.shape not in (shape, shape[-2:]):
            raise UserError(f"{settings.mask} has shape {mask.shape}, but expected {shape}")
        mask = np.broadcast_to(mask != 0, shape)
    elif settings.problem == "inpaint":
        mask = np.random.default_rng(settings.seed).random(shape) < settings.keep
    else:
        mask = inverse.line_mask(shape, settings.keep, settings.seed)
    return inverse.Mask(mask) if settings.problem == "inpaint" else inverse.SubsampledFourier(mask)


def simulate_motion(images: np.ndarray) -> np.ndarray:
    """Return `(images, FRAME_COUNT, ...)`: one period of a sinusoidal zoom and shift."""
    center = (np.array(images.shape[1:3]) - 1) / 2

    def render_frame(image: np.ndarray, phase: float) -> np.ndarray:
        zoom = 1 + _ZOOM_AMPLITUDE * np.sin(phase)
        offset = center * (1 - zoom + [0, 2 * _SHIFT_AMPLITUDE * np.cos(phase)])
        return ndimage.affine_transform(image, np.diag([zoom, zoom, 1]), [*offset, 0], order=1)

    phases = np.linspace(0, 2 * np.pi, FRAME_COUNT, endpoint=False)
    return np.array([[render_frame(image, phase) for phase in phases] for image in images])


@dataclasses.dataclass(frozen=True)
class MeasurementSimulator:
    """Simulates measurements, with the noise, blur and misalignment of `settings`."""

    operator: inverse.Operator
    settings: ReconstructSettings

    def simulate_measurements(self, images: np.ndarray) -> tf.Tensor:
        """Return noisy measurements. Noise depends on the seed and the image, not the batch."""
        rows = []
        for image, noiseless in zip(images, self.operator(images).numpy(), strict=True):
            seed = [self.settings.seed, zlib.crc32(image.tobytes())]
            distorted = self._apply_distortions(noiseless, np.random.default_rng(seed))
            rows.append(self._add_noise(tf.constant(distorted[None]), tf.constant(seed, tf.int64)))
        return tf.concat(rows, 0)

    def estimate_directly(self, measurements: tf.Tensor) -> tf.Tensor:
        """Return the real-valued direct estimate."""
        return convert_to_real(compute_direct_estimate(self.operator, measurements))

    def corrupt_images(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Return the direct estimate from new noisy measurements. This works inside a graph."""
        return self.estimate_directly(self._add_noise(self.operator(images), seed))

    def _add_noise(self, noiseless: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        shape = tf.concat([[1 + self.operator.is_complex], tf.shape(noiseless)], 0)
        components = tf.random.stateless_normal(shape, seed, stddev=self.settings.noise)
        noise = (
            tf.complex(components[0], components[1]) if self.operator.is_complex else components[0]
        )
        if isinstance(self.operator, inverse.Mask | inverse.SubsampledFourier):
            noise *= tf.cast(self.operator.mask[..., None], noise.dtype)
        return noiseless + noise

    def _apply_distortions(self, noiseless: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if std := self.settings.unknown_blur:
            row_std = 0 if self.settings.problem == "ct" else std
            noiseless = ndimage.gaussian_filter(noiseless, (row_std, std, 0))
        if self.settings.misalign:
            shifts = rng.normal(0, self.settings.misalign, len(noiseless))
            rows = zip(noiseless, shifts, strict=True)
            noiseless = np.stack(
                [ndimage.shift(row, (shift, 0), mode="reflect") for row, shift in rows]
            )
        return noiseless


def compute_direct_estimate(operator: inverse.Operator, measurements: tf.Tensor) -> tf.Tensor:
    """Return the estimate that needs no prior: the pseudo-inverse, or the blurred image."""
    is_blur = isinstance(operator, inverse.Blur)
    return measurements if is_blur else operator.pseudo_inverse(measurements)


def convert_for_display(images: Any) -> np.ndarray:
    """Return real-valued images; of sequences, the first frames."""
    return np.asarray(convert_to_real(tf.constant(images[:, 0] if images.ndim == 5 else images)))


def convert_to_real(images: tf.Tensor) -> tf.Tensor:
    """Return real images unchanged, and the magnitude of complex ones."""
    return tf.abs(images) if images.dtype.is_complex else images
