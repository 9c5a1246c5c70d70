"""The figures in the report of `classify`."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from keras_wiener_applications.evaluation import plots
from keras_wiener_applications.evaluation.plots import PLAIN_TEXT

_MAX_NEIGHBOR_COUNT, _MAX_CLASS_COUNT = 4, 25


def plot_neighbors(
    queries: np.ndarray,
    true_labels: np.ndarray,
    references: np.ndarray,
    reference_labels: np.ndarray,
    indices_by_method: Mapping[str, np.ndarray],
) -> bytes:
    """Return a PNG of each query above each method's nearest references; wrong labels are red."""
    query_count = len(next(iter(indices_by_method.values())))
    rows = [("Query", queries[:query_count], true_labels[:query_count])]
    for method, indices in indices_by_method.items():
        for rank, column in enumerate(indices.T[:_MAX_NEIGHBOR_COUNT], 1):
            rows.append((f"{method}: {rank}", references[column], reference_labels[column]))
    figure, grid = plots.create_panel_grid(len(rows), query_count + 1, 1.1)
    for (heading, *panels), (title, images, labels) in zip(grid, rows, strict=True):
        heading.set_axis_off()
        heading.text(1, 0.5, plots.wrap_label(title, 14), ha="right", va="center", fontsize=9)
        for axes, image, label, expected in zip(panels, images, labels, true_labels, strict=False):
            plots.draw_image(axes, image)
            color = "black" if label == expected else "C3"
            text = plots.wrap_label(label[:28], 14)
            axes.set_title(text, color=color, fontsize=8, pad=2, **PLAIN_TEXT)
    return plots.encode_png(figure)


def plot_confusion_matrix(true_labels: np.ndarray, predictions: np.ndarray) -> bytes:
    """Return a PNG of the confusion matrix, limited to the classes with the most errors."""
    classes = np.unique([*true_labels, *predictions])
    is_error = true_labels != predictions
    error_codes = np.searchsorted(classes, [*true_labels[is_error], *predictions[is_error]])
    order = np.argsort(-np.bincount(error_codes, minlength=len(classes)), kind="stable")
    shown = classes[np.sort(order[:_MAX_CLASS_COUNT])]
    # Every other class maps to the last index, which keeps the matrix small.
    code_by_label = {label: code for code, label in enumerate(shown)}
    codes = [[code_by_label.get(x, len(shown)) for x in xs] for xs in (true_labels, predictions)]
    counts = confusion_matrix(*codes, labels=range(len(shown) + 1))[:-1, :-1]

    inches = 3 + 0.3 * len(shown)
    figure = Figure((inches, inches), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.sqrt(counts), "Blues")
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if count > counts.max() / 3 else "black"
        axes.text(column, row, count or "", ha="center", va="center", color=color, fontsize=8)
    names = [plots.wrap_label(name[:20], 20) for name in shown]
    rotation = 90 if max(map(len, names)) > 2 else 0
    axes.set_xticks(range(len(shown)), names, rotation=rotation, **PLAIN_TEXT)
    axes.set_yticks(range(len(shown)), names, **PLAIN_TEXT)
    axes.set(xlabel="Predicted", ylabel="True")
    if len(shown) < len(classes):
        axes.set_title(f"The {len(shown)} most confused of {len(classes)} classes")
    return plots.encode_png(figure)
