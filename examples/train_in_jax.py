"""Learn a deblurring kernel for each of three blurs at once, with `jax.jit`, `grad` and `vmap`.

`kw.wiener_loss` is an ordinary JAX function, so it composes with each transformation. The figure
shows a photograph that was not trained on: each blurred version, and below it the kernel's output.
"""

import os

os.environ["KERAS_BACKEND"] = "jax"  # Keras reads this when it is first imported.

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.example_libraries import optimizers
from skimage import data, filters, metrics
from sklearn.feature_extraction.image import extract_patches_2d

import keras_wiener as kw

BLUR_WIDTHS = [0.8, 1.2, 1.6]
RADIUS = 3  # A kernel has 7 x 7 coefficients.
rng = np.random.default_rng(0)


def blur_images(images: np.ndarray) -> np.ndarray:
    """Return shape (blurs, images, height, width)."""
    blurred = np.stack([filters.gaussian(images, (0, width, width)) for width in BLUR_WIDTHS])
    return (blurred + rng.normal(0, 0.005, blurred.shape)).astype("float32")


def crop_margin(images: np.ndarray) -> np.ndarray:
    return images[..., RADIUS:-RADIUS, RADIUS:-RADIUS]


def deblur_images(kernel: jax.Array, images: jax.Array) -> jax.Array:
    # A kernel of mean 0 leaves the brightness unchanged.
    correction = jax.scipy.signal.correlate(images, kernel[None] - kernel.mean(), "valid", "fft")
    return crop_margin(images) + correction


def compute_loss(kernel: jax.Array, blurred: jax.Array, target: jax.Array) -> jax.Array:
    # `rank=2` says that these (batch, height, width) arrays have no channel axis.
    return kw.wiener_loss(crop_margin(target), deblur_images(kernel, blurred), rank=2).mean()


initialize_state, update_state, get_kernels = optimizers.adam(lambda step: 0.03 * (1 - step / 300))


@jax.jit
def run_step(
    step: int, state: optimizers.OptimizerState, blurred: jax.Array, target: jax.Array
) -> optimizers.OptimizerState:
    compute_gradients = jax.vmap(jax.grad(compute_loss), in_axes=(0, 0, None))
    return update_state(step, compute_gradients(get_kernels(state), blurred, target), state)


photographs = [data.astronaut()[..., 1], data.coffee()[..., 1], data.coins(), data.brick()]
patches = [extract_patches_2d(p, (38, 38), max_patches=200, random_state=0) for p in photographs]
targets = np.concatenate(patches).astype("float32") / 255
blurred_targets = blur_images(targets)

state = initialize_state(jnp.zeros((len(BLUR_WIDTHS), 2 * RADIUS + 1, 2 * RADIUS + 1)))
for step, indices in enumerate(rng.integers(len(targets), size=(300, 8))):
    state = run_step(step, state, blurred_targets[:, indices], targets[indices])

original = data.camera()[None, 80:214, 180:314].astype("float32") / 255
blurred = blur_images(original)
images = {
    "Blurred": crop_margin(blurred),
    "Deblurred": np.asarray(jax.jit(jax.vmap(deblur_images))(get_kernels(state), blurred)),
}
psnr = {
    name: np.array([metrics.peak_signal_noise_ratio(crop_margin(original), x) for x in row])
    for name, row in images.items()
}

figure, axes = plt.subplots(2, 3, figsize=(9, 6.6), layout="constrained")
for row_axes, name in zip(axes, images, strict=True):
    for axis, image, score in zip(row_axes, images[name], psnr[name], strict=True):
        axis.imshow(image[0], cmap="gray", vmin=0, vmax=1)
        axis.set(title=f"{name}, {score:.1f} dB", xticks=[], yticks=[])
figure.savefig("train_in_jax.png")
print("Wrote train_in_jax.png")
