"""The last stage of every experiment: its figure, report, metrics and printed table."""

import logging
from collections.abc import Mapping
from typing import Any

import keras_wiener as kw
from keras_wiener_applications.evaluation import report
from keras_wiener_applications.runs import directory

_log = logging.getLogger(__name__)


def publish_run(
    run: directory.RunDirectory,
    experiment: str,
    title: str,
    summary: str,
    metrics: Mapping[str, Any],
    figures: Mapping[str, bytes],
) -> None:
    """Write the report, finish `run`, and print its scores and notes.

    Args:
        run: The run to finish.
        experiment: The command's name.
        title: The report's heading.
        summary: The report's first paragraph.
        metrics: The content of `metrics.json`, including `settings`, `notes` and `results`.
        figures: PNG images by heading. The first is also saved as `figure.png`.
    """
    metrics = {"experiment": experiment, "keras_wiener": kw.__version__, **metrics}
    (run.results / directory.FIGURE).write_bytes(next(iter(figures.values())))
    report.write_report(run.results / directory.REPORT, title, summary, metrics, figures)
    run.publish_results(metrics)
    print(report.format_table(metrics["results"].values(), metrics["notes"]))
    _log.info("%s\nWrote %s", summary, run.path / directory.REPORT)
