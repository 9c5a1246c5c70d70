"""Reconstruct a CT slice from 30 noisy projections, and export the solver for TF-Serving.

Filtered backprojection (FBP) leaves streaks and noise, which total variation (TV) removes. The
figure shows the sinogram, both reconstructions and the original slice, which ships with pydicom.
"""

import matplotlib.pyplot as plt
import numpy as np
import pydicom.examples
import tensorflow as tf
from skimage import exposure, metrics

import keras_wiener as kw
from keras_wiener import inverse

NOISE_LEVEL = 0.3  # The noise's standard deviation, in the sinogram's units.

ct_slice = exposure.rescale_intensity(pydicom.examples.ct.pixel_array, out_range=(0, 1))
original = ct_slice[None, ..., None].astype("float32")

radon = inverse.Radon(ct_slice.shape, angles=30)
sinogram = radon(original).numpy()
sinogram += np.random.default_rng(0).normal(0, NOISE_LEVEL, sinogram.shape)

# The noise level sets the regularizer's weight.
options = {"regularizer": inverse.TV(), "noise_level": NOISE_LEVEL, "nonnegative": True}
images = {
    "FBP": radon.pseudo_inverse(sinogram).numpy(),
    "TV": inverse.reconstruct(radon, sinogram, **options).numpy(),
}
psnr = {
    name: metrics.peak_signal_noise_ratio(original, image, data_range=1)
    for name, image in images.items()
}

# The SavedModel contains the whole iteration, so it runs without this package.
version_directory = kw.export(radon, "saved_models/ct", **options)
saved_model = tf.saved_model.load(str(version_directory))
served_image = saved_model.signatures["reconstruct"](measurements=sinogram)["images"].numpy()
print(f"Wrote {version_directory}, within {np.abs(served_image - images['TV']).max():.0e} of TV")

figure, axes = plt.subplots(1, 4, figsize=(13, 3.5), layout="constrained")
axes[0].imshow(sinogram[0], cmap="gray", aspect="auto")
axes[0].set(title="Sinogram", xlabel="Detector", ylabel="Projection")
for axis, (name, image) in zip(axes[1:], {**images, "Original": original}.items(), strict=True):
    axis.imshow(image[0], cmap="gray", vmin=0, vmax=1)
    axis.set(title=f"{name}, {psnr[name]:.1f} dB" if name in psnr else name, xticks=[], yticks=[])
figure.savefig("reconstruct_and_export_ct.png")
print("Wrote reconstruct_and_export_ct.png")
