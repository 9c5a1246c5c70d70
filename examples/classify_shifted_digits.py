"""Classify handwritten digits at any position, from centered references and with no training.

Euclidean neighbors compare pixel with pixel, so they fail once a digit moves. The figure shows
shifted queries above the reference that each classifier finds nearest.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import keras_wiener as kw

digits = load_digits()
images = np.pad(digits.images, [(0, 0), (6, 6), (6, 6)])  # 8 x 8 digits in a 20 x 20 frame.
references, queries, reference_labels, query_labels = train_test_split(
    images, digits.target, test_size=300, random_state=0
)
shifts = np.random.default_rng(0).integers(-6, 7, (len(queries), 2))
queries = np.stack([np.roll(q, shift, (0, 1)) for q, shift in zip(queries, shifts, strict=True)])

wiener = kw.WienerNeighborsClassifier().fit(references, reference_labels)
euclidean = KNeighborsClassifier().fit(references.reshape(len(references), -1), reference_labels)
flat_queries = queries.reshape(len(queries), -1)
accuracy = {
    "Wiener": wiener.score(queries, query_labels),
    "Euclidean": euclidean.score(flat_queries, query_labels),
}

# The search also returns the shift that moves each neighbor onto its query.
_, wiener_indices, neighbor_shifts = wiener.kneighbors(queries, return_shift=True)
_, euclidean_indices = euclidean.kneighbors(flat_queries)
print(f"The first query was shifted by {shifts[0]}; the search found {neighbor_shifts[0, 0]}")

rows = {
    "Query": queries,
    f"Wiener\n{accuracy['Wiener']:.0%} correct": references[wiener_indices[:, 0]],
    f"Euclidean\n{accuracy['Euclidean']:.0%} correct": references[euclidean_indices[:, 0]],
}
figure, axes = plt.subplots(3, 8, figsize=(11, 4), layout="constrained")
for row_axes, (name, row_images) in zip(axes, rows.items(), strict=True):
    row_axes[0].set_ylabel(name)
    for axis, image in zip(row_axes, row_images, strict=False):
        axis.imshow(image, cmap="gray")
        axis.set(xticks=[], yticks=[])
figure.savefig("classify_shifted_digits.png")
print("Wrote classify_shifted_digits.png")
