"""The overview figure of `generate`, modeled on the paper's Figure 4."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_wiener_applications.evaluation import plots

_PAIRS_PER_ROW = 6


def plot_overview(
    samples: np.ndarray, nearest: np.ndarray, trajectories: np.ndarray, filters: np.ndarray
) -> bytes:
    """Return a PNG of samples with their nearest references, chains, and one chain's filters.

    Args:
        samples: `(samples, height, width, channels)`.
        nearest: The nearest reference of each sample, in the same shape.
        trajectories: `(chains, frames, height, width, channels)`.
        filters: `(frames, closest, *lags, channels)`.
    """
    chain_count, frame_count = trajectories.shape[:2]
    pairs = np.concatenate([samples, nearest], axis=2)
    row_count = -(-len(pairs) // _PAIRS_PER_ROW)
    heights = [0.9 * row_count + 0.4, 1.35 * chain_count + 0.4, 3.0]
    figure = Figure((11, sum(heights)), dpi=100, layout="constrained")
    top, middle, bottom = figure.subfigures(3, squeeze=False, height_ratios=heights).flat

    top.suptitle("Each sample (left) beside its nearest reference (right)")
    for index, pair in enumerate(pairs):
        plots.draw_image(top.add_subplot(row_count, _PAIRS_PER_ROW, index + 1), pair)
    middle.suptitle("Chains from start to end")
    images = trajectories.reshape(-1, *trajectories.shape[2:])
    for axes, image in zip(middle.subplots(chain_count, frame_count).flat, images, strict=True):
        plots.draw_image(axes, image)

    bottom.suptitle(
        f"The first chain's {filters.shape[1]} closest filters, each scaled to its peak"
    )
    for upper, lower, frame in zip(
        *bottom.subplots(2, frame_count, sharey="row"), filters, strict=True
    ):
        _draw_filters(upper, lower, frame.mean(axis=-1))
    return plots.encode_png(figure)


def _draw_filters(upper: Axes, lower: Axes, filters: np.ndarray) -> None:
    """Draw the filters as an image and as curves. A 2-D filter is shown by its zero-lag row."""
    peaks = np.abs(filters).reshape(len(filters), -1).max(axis=1, keepdims=True)
    lines = filters if filters.ndim == 2 else filters[:, filters.shape[1] // 2]
    lines = lines / np.where(peaks, peaks, 1)
    lags = np.arange(lines.shape[1]) - lines.shape[1] // 2
    extent = (lags[0] - 0.5, lags[-1] + 0.5, len(lines), 0)
    upper.imshow(
        lines, "RdBu_r", vmin=-1, vmax=1, extent=extent, aspect="auto", interpolation="none"
    )
    upper.set(xticks=[], yticks=[])
    lower.plot(lags, lines.T, color="0.8", linewidth=0.4)
    lower.plot(lags, lines.mean(axis=0), color="C3", linewidth=1)
    lower.set(xlim=extent[:2], ylim=(-1.05, 1.05), xlabel="Lag", yticks=[])
