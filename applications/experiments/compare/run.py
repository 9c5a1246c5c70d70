"""Scores each pair, estimates its shift, and prints the results."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import keras_wiener as kw
from keras_wiener.atomic_write import write_atomically
from keras_wiener_applications.data.cache import batch_by_shape
from keras_wiener_applications.evaluation import plots, report, scores
from keras_wiener_applications.experiments.compare.pairs import PairedSources
from keras_wiener_applications.settings import PerceptualSettings

_MAX_PLOTTED_PAIRS = 6


def compare_pairs(
    pairs: PairedSources, settings: PerceptualSettings, figure_path: Path | None, as_json: bool
) -> None:
    scorer = scores.Scorer(len(pairs), settings)
    rows: list[dict[str, Any]] = []
    plotted: list[tuple[str, np.ndarray, np.ndarray, np.ndarray]] = []
    progress = tqdm(pairs, "Comparing", leave=False, disable=None)
    for batch in batch_by_shape(progress, lambda pair: pair.reference.shape):
        names, volumes, *sides = zip(*batch, strict=True)
        references, candidates = map(np.stack, sides)
        image_scores = scorer.score_batch(references, candidates, volumes)
        references, candidates = scores.clear_padding(references, candidates)
        shifts = kw.estimate_shift(references, candidates, rank=2).numpy().tolist()
        for index, name in enumerate(names):
            rows.append({"name": name, "scores": image_scores[index], "shift": shifts[index]})
            if figure_path and len(plotted) < _MAX_PLOTTED_PAIRS:
                first, second = references[index], candidates[index]
                wiener_filter = plots.compute_display_filter(first[None], second[None])
                plotted.append((name, first, second, wiener_filter))
    volume_scores = scorer.get_volume_scores()
    overall_scores, notes = scorer.compute_set_scores(), [*pairs.notes, *scorer.get_notes()]
    if figure_path:
        figure_path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(figure_path) as temporary_path:
            plots.save_filters(temporary_path, plotted)
    # An image that is not part of a volume is a volume of its own, under its own name.
    rows_by_name = {row["name"]: row for row in rows}
    results = [
        rows_by_name.get(name, {"name": name, "scores": values})
        for name, values in volume_scores.items()
    ]
    if as_json:
        content = {
            "scores": overall_scores,
            "data_range": pairs.intensity.data_range.span,
            "pairs": rows,
            "volumes": [result for result in results if result["name"] not in rows_by_name],
            "notes": notes,
        }
        print(json.dumps(content, indent=2))
        return
    table = [{"title": result["name"], **result} for result in results]
    if len(table) > 1:
        table.append({"title": "All pairs", "scores": overall_scores})
    print(report.format_table(table, notes))
