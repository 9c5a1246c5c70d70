"""Upgrades the content of a stored `metrics.json` in memory. The file itself is not changed."""

from typing import Any

from keras_wiener_applications.data.intensity import ScalingRule

FORMAT_VERSION = 2


def migrate_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return `metrics` in the current format. Version 1 did not record its fixed scaling."""
    if metrics["format_version"] == FORMAT_VERSION:
        return metrics
    is_imputation = metrics["experiment"] == "impute"
    rule = ScalingRule.MEASURED_QUARTILES if is_imputation else ScalingRule.FILE_TYPE
    intensity = {"data_range": 1.0, "origin": "each image's own scaling", "scaling": {"rule": rule}}
    return {**metrics, "format_version": FORMAT_VERSION, "intensity": intensity}
