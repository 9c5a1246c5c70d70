"""A run's scores as a terminal table and as a self-contained HTML page."""

import base64
import importlib.resources
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from tabulate import tabulate


class _Column(NamedTuple):
    heading: str
    number_format: str
    select_best: Callable[..., float] | None


_COLUMNS = {
    "mae": _Column("MAE", ".4f", min),
    "mse": _Column("MSE", ".2e", min),
    "psnr": _Column("PSNR, dB", ".2f", max),
    "ssim": _Column("SSIM", ".4f", max),
    "wiener": _Column("Wiener loss", ".2e", min),
    "lpips": _Column("LPIPS, VGG", ".4f", min),
    "lpips_alex": _Column("LPIPS, AlexNet", ".4f", min),
    "fid": _Column("FID", ".1f", min),
    "confidence": _Column("Confidence", ".3f", max),
    "rarest": _Column("Rarest class", ".1%", None),
    "commonest": _Column("Commonest class", ".1%", None),
    "frechet": _Column("Fréchet", ".2f", min),
    "code_novelty": _Column("Novelty, codes", ".2f", None),
    "image_novelty": _Column("Novelty, images", ".2f", None),
    "variety": _Column("Variety", ".2f", None),
    "accuracy": _Column("Accuracy", ".1%", max),
    "misfit": _Column("Misfit", ".3g", None),
    "image_ms": _Column("ms per image", ".0f", min),
    "query_ms": _Column("ms per query", ".2f", min),
}
_ARROWS: dict[Any, str] = {max: " ↑", min: " ↓", None: ""}


def _format_cell(key: str, scores: Mapping[str, float]) -> str:
    values = [scores[name] for name in (key, f"{key}_margin") if name in scores]
    return " ± ".join(format(value, _COLUMNS[key].number_format) for value in values)


def _list_score_keys(results: Collection[Any]) -> list[str]:
    return [key for key in _COLUMNS if any(key in result["scores"] for result in results)]


def _replace_unprintable(text: str) -> str:
    """Titles and notes may contain file names, with control characters or undecodable bytes."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_table(results: Collection[Any], notes: Iterable[str] = ()) -> str:
    """Return a text table of `results`, followed by a line for each of `notes`.

    Each result is a mapping with a `title`, `scores` and optionally a `shift`.
    """
    keys = _list_score_keys(results)
    headings = ["", *(_COLUMNS[key].heading for key in keys)]
    rows = [
        [_replace_unprintable(result["title"]), *(_format_cell(k, result["scores"]) for k in keys)]
        for result in results
    ]
    if any("shift" in result for result in results):
        headings.append("Shift (rows, columns)")
        for row, result in zip(rows, results, strict=True):
            row.append(", ".join(f"{value:+.2f}" for value in result.get("shift", ())))
    table = tabulate(rows, headings, tablefmt="plain", disable_numparse=True)
    return "\n".join([table, *map(_replace_unprintable, notes)])


def _find_best_scores(results: Collection[Any]) -> dict[str, float]:
    # Reference rows, such as real images among generated ones, are not ranked.
    ranked = [result for result in results if not result.get("is_yardstick")]
    return {
        key: select_best(result["scores"][key] for result in ranked if key in result["scores"])
        for key in _list_score_keys(ranked)
        if (select_best := _COLUMNS[key].select_best)
    }


def write_report(
    path: Path, title: str, summary: str, metrics: Mapping[str, Any], figures: Mapping[str, bytes]
) -> None:
    """Write a page with the results, notes and settings of `metrics`, and the PNG `figures`."""
    results = metrics["results"].values()
    keys, best_scores = _list_score_keys(results), _find_best_scores(results)

    def make_cell(key: str, scores: Mapping[str, float]) -> tuple[str, bool]:
        return _format_cell(key, scores), key in scores and scores[key] == best_scores.get(key)

    template = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        summary=summary,
        metrics=metrics,
        headings=[_COLUMNS[key].heading + _ARROWS[_COLUMNS[key].select_best] for key in keys],
        rows=[
            (result["title"], [make_cell(key, result["scores"]) for key in keys])
            for result in results
        ],
        figures={name: base64.b64encode(png).decode() for name, png in figures.items()},
    )
    path.write_text(page, "utf-8", errors="replace")
