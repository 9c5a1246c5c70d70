"""Train one deblurring network with MSE and with `WienerLoss`, and test both on another photograph.

`WienerLoss()` replaces `"mse"` in `compile`, and nothing else changes. The figure shows the blurred
input, each network's output and the original, with their scores. The two losses score alike on this
small problem; docs/results.md compares them on larger ones.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
from skimage import data, filters, metrics
from sklearn.feature_extraction.image import extract_patches_2d

import keras_wiener as kw

rng = np.random.default_rng(0)


def blur_images(images: np.ndarray) -> np.ndarray:
    blurred = filters.gaussian(images, sigma=(0, 1.2, 1.2, 0))
    return (blurred + rng.normal(0, 0.01, images.shape)).astype("float32")


def build_network() -> keras.Model:
    keras.utils.set_random_seed(0)  # Both losses start from the same weights.
    inputs = keras.Input((None, None, 1))
    # Working on the fine detail alone lets a small network converge in a few hundred steps.
    detail = inputs - keras.layers.AveragePooling2D(3, strides=1, padding="same")(inputs)
    features = keras.layers.Conv2D(16, 5, padding="same", activation="relu")(30 * detail)
    correction = keras.layers.Conv2D(1, 5, padding="same", kernel_initializer="zeros")(features)
    return keras.Model(inputs, inputs + correction / 30)


photographs = [data.astronaut()[..., 1], data.coffee()[..., 1], data.coins(), data.brick()]
patches = [extract_patches_2d(p, (32, 32), max_patches=200, random_state=0) for p in photographs]
targets = np.concatenate(patches)[..., None].astype("float32") / 255
blurred_targets = blur_images(targets)
original = data.camera()[None, 80:208, 180:308, None].astype("float32") / 255

images = {"Blurred": blur_images(original)}
for name, loss in {"MSE": "mse", "Wiener": kw.WienerLoss()}.items():
    network = build_network()
    network.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 300)), loss)
    network.fit(blurred_targets, targets, batch_size=8, epochs=3, verbose=0)
    images[name] = network(images["Blurred"]).numpy()

psnr = {name: metrics.peak_signal_noise_ratio(original, image) for name, image in images.items()}
wiener = {name: float(kw.wiener_loss(original, image)[0]) for name, image in images.items()}

figure, axes = plt.subplots(1, 4, figsize=(12, 3.8), layout="constrained")
for axis, (name, image) in zip(axes, {**images, "Original": original}.items(), strict=True):
    scores = f"\n{psnr[name]:.1f} dB, Wiener loss {wiener[name]:.1e}" if name in psnr else "\n"
    axis.imshow(image[0], cmap="gray", vmin=0, vmax=1)
    axis.set(title=name + scores, xticks=[], yticks=[])
figure.savefig("train_with_wiener_loss.png")
print("Wrote train_with_wiener_loss.png")
