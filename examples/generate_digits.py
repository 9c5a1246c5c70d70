"""Generate new handwritten digits from a set of references, with no training.

`weights` restricts the references to one class, which conditions the samples on it. The figure
shows three samples of each class, and below them the reference that is nearest to the last one.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.svm import SVC

import keras_wiener as kw

SAMPLES_PER_CLASS = 8

digits = load_digits()
diffusion = kw.WienerDiffusion(digits.images)
samples = np.stack(
    [
        diffusion.sample(SAMPLES_PER_CLASS, seed=label, weights=digits.target == label)
        for label in range(10)
    ]
)

# An independent classifier checks the classes, and the distances show that no sample is a copy.
flat_samples = samples.reshape(-1, 64)
classifier = SVC().fit(digits.data, digits.target)
accuracy = classifier.score(flat_samples, np.arange(10).repeat(SAMPLES_PER_CLASS))
nearest_indices, distances = pairwise_distances_argmin_min(flat_samples, digits.data)
print(f"{accuracy:.0%} of the samples are classified as the requested digit")
print(f"Smallest Euclidean distance to a reference: {distances.min():.1f}, with pixels in [0, 16]")

nearest_references = digits.images[nearest_indices].reshape(samples.shape)
rows = {f"Sample {index + 1}": samples[:, index] for index in range(3)}
rows["Nearest\nreference"] = nearest_references[:, 2]
figure, axes = plt.subplots(4, 10, figsize=(11, 4.6), layout="constrained")
for row_axes, (name, row_images) in zip(axes, rows.items(), strict=True):
    row_axes[0].set_ylabel(name)
    for axis, image in zip(row_axes, row_images, strict=True):
        axis.imshow(image, cmap="gray_r", vmin=0, vmax=16)
        axis.set(xticks=[], yticks=[])
figure.savefig("generate_digits.png")
print("Wrote generate_digits.png")
