"""Read the difference between two images from the Wiener filter that maps one onto the other.

The filter is a spike at zero lag for equal images, a displaced spike for a shift, and the blur's
kernel for a blur. The figure shows each image above its filter. `estimate_shift` locates the spike
to a fraction of a pixel.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from skimage import data

import keras_wiener as kw

MAX_LAG = 10
true_shift = (6.3, -3.8)  # Rows and columns.

# The black border keeps the shifted and blurred content inside the frame.
reference = np.pad(data.camera()[::2, ::2] / 255, 16)
candidates = {
    "Equal": reference,
    "Shifted": ndimage.shift(reference, true_shift),
    "Motion blur over 9 columns": ndimage.uniform_filter1d(reference, 9, axis=1),
    "Gaussian blur": ndimage.gaussian_filter(reference, 2),
}

# Inputs have shape (batch, height, width, channels), and zero lag is at the filter's center.
y_pred = np.stack(list(candidates.values()))[..., None]
y_true = np.broadcast_to(reference[..., None], y_pred.shape)
wiener_filters = kw.wiener_filter(y_true, y_pred, max_lag=MAX_LAG).numpy()[..., 0]

estimated_shift = kw.estimate_shift(y_true, y_pred).numpy()[1]
print(f"Shift: {true_shift}, estimated as {estimated_shift.round(2)}")

figure, axes = plt.subplots(2, 4, figsize=(12, 6), layout="constrained")
extent = (MAX_LAG + 0.5) * np.array([-1, 1, 1, -1])
for (top, bottom), name, values in zip(axes.T, candidates, wiener_filters, strict=True):
    top.imshow(candidates[name], cmap="gray", vmin=0, vmax=1)
    top.set(title=name, xticks=[], yticks=[])
    bottom.imshow(values, cmap="RdBu_r", vmin=-values.max(), vmax=values.max(), extent=extent)
    bottom.set(title=f"Filter, peak {values.max():.2f}", xlabel="Column lag", ylabel="Row lag")
figure.savefig("filters_and_shifts.png")
print("Wrote filters_and_shifts.png")
