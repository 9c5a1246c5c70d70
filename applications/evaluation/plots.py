"""The figures that the commands write."""

import io
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import keras_wiener as kw

PLAIN_TEXT = {"parse_math": False}  # A `$` in a file or class name must not start math text.


def draw_image(axes: Axes, image: np.ndarray) -> None:
    """Draw an image in [0, 1]: three channels as RGB, any other count as their mean in gray."""
    if image.ndim == 3 and image.shape[-1] != 3:
        image = np.mean(image, axis=-1)
    axes.imshow(np.clip(image, 0, 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def create_panel_grid(rows: int, columns: int, inches: float) -> tuple[Figure, np.ndarray]:
    """Return a figure and its `(rows, columns)` array of axes, each `inches` wide and high."""
    figure = Figure((columns * inches + 0.4, rows * inches + 0.3), dpi=110, layout="compressed")
    return figure, figure.subplots(rows, columns, squeeze=False)


def encode_png(figure: Figure) -> bytes:
    """Return `figure` as the content of a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def wrap_label(text: str, width: int) -> str:
    """Wrap `text` to `width` characters, replacing the undecodable bytes of a file name."""
    return textwrap.fill(text.encode(errors="replace").decode(), width)


def plot_gallery(methods: Mapping[str, np.ndarray], *, zoom: bool) -> bytes:
    """Return a PNG with a row of images per method; with `zoom`, a column with magnified crops."""
    image_count = len(next(iter(methods.values())))
    figure, grid = (
        create_panel_grid(2 * image_count, len(methods), 2.4)
        if zoom
        else create_panel_grid(len(methods), image_count, 1.4)
    )
    for panels, (title, images) in zip(grid.T if zoom else grid, methods.items(), strict=True):
        if zoom:
            panels[0].set_title(wrap_label(title, 28), fontsize=10, **PLAIN_TEXT)
            for image_axes, crop_axes, image in zip(panels[::2], panels[1::2], images, strict=True):
                _draw_image_with_crop(image_axes, crop_axes, image)
        else:
            panels[0].set_ylabel(wrap_label(title, 18), fontsize=10, **PLAIN_TEXT)
            for axes, image in zip(panels, images, strict=True):
                draw_image(axes, image)
    return encode_png(figure)


def _draw_image_with_crop(image_axes: Axes, crop_axes: Axes, image: np.ndarray) -> None:
    height, width = image.shape[:2]
    top, left = 3 * height // 8, width // 2
    crop = image[top : top + max(height // 4, 1), left : left + max(width // 4, 1)]
    draw_image(image_axes, image)
    image_axes.add_patch(
        Rectangle((left - 0.5, top - 0.5), crop.shape[1], crop.shape[0], fill=False, color="C1")
    )
    draw_image(crop_axes, crop)


def plot_measurements(measurements: np.ndarray) -> bytes:
    """Return a PNG of sinograms, or of k-space log-magnitudes: the first channel and frame."""
    figure, grid = create_panel_grid(1, len(measurements), 3.5)
    for axes, channel in zip(grid[0], measurements[..., 0], strict=True):
        plane = channel[0] if channel.ndim == 3 else channel
        is_kspace = np.iscomplexobj(plane)
        values = np.log1p(100 * np.abs(plane)) if is_kspace else plane
        axes.imshow(values, cmap="gray", aspect="auto", interpolation="nearest")
        axes.set(
            xlabel="Column" if is_kspace else "Detector", ylabel="Line" if is_kspace else "Angle"
        )
    return encode_png(figure)


def plot_learning_curves(results: Mapping[str, Any]) -> bytes:
    """Return a PNG of each model's validation MSE against the training step."""
    figure = Figure((7, 3.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for color_index, result in enumerate(results.values()):
        histories = [run["history"] for run in result["runs"] if "history" in run]
        for index, history in enumerate(histories):
            steps = [record["step"] for record in history]
            errors = [record["validation_mse"] for record in history]
            label = None if index else result["title"]
            axes.semilogy(steps, errors, ".-", color=f"C{color_index % 10}", label=label)
    axes.set(xlabel="Training step", ylabel="Validation MSE")
    axes.legend()
    return encode_png(figure)


def compute_display_filter(reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """Return the Wiener filter of a batch of one, averaged over channels and cropped to its peak.

    The image means and the numerator's prewhitening are removed: on photographs they hide a shift.
    """
    filters = kw.wiener_filter(
        reference - reference.mean(axis=(1, 2), keepdims=True),
        candidate - candidate.mean(axis=(1, 2), keepdims=True),
        max_lag=int(np.abs(kw.estimate_shift(reference, candidate)).max()) + 16,
        relative_prewhitening=0.01,
        numerator_prewhitening=0.0,
    )
    return np.mean(filters[0], axis=-1)


def save_filters(path: Path, rows: list[tuple[str, np.ndarray, np.ndarray, np.ndarray]]) -> None:
    """Save a figure with a row for each (name, reference, candidate, filter) in `rows`."""
    figure, grid = create_panel_grid(len(rows), 3, 3.0)
    for panels, (name, reference, candidate, coefficients) in zip(grid, rows, strict=True):
        reference_axes, candidate_axes, filter_axes = panels
        draw_image(reference_axes, reference)
        draw_image(candidate_axes, candidate)
        reference_axes.set_ylabel(wrap_label(name, 30), **PLAIN_TEXT)
        (height, width), peak = coefficients.shape, np.abs(coefficients).max()
        left, top = -(width // 2) - 0.5, -(height // 2) - 0.5
        extent = (left, left + width, top + height, top)
        heatmap = filter_axes.imshow(coefficients, "RdBu_r", vmin=-peak, vmax=peak, extent=extent)
        filter_axes.set(xlabel="Column lag", ylabel="Row lag")
        figure.colorbar(heatmap, ax=filter_axes)
    for axes, title in zip(grid[0], ("Reference", "Candidate", "Wiener filter"), strict=True):
        axes.set_title(title)
    figure.savefig(path, bbox_inches="tight")
