"""The output directory of one experiment: locking, resuming and replacing an earlier run."""

import contextlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_wiener_applications.errors import UserError, wrap_read_errors
from keras_wiener_applications.runs import replacement
from keras_wiener_applications.runs.migration import FORMAT_VERSION, migrate_metrics

METRICS, FIGURE, REPORT = "metrics.json", "figure.png", "report.html"
CLASSIFIER, OPERATOR = "classifier.npz", "operator.json"
# The work directory is renamed at each stage, so that a kill never leaves its state ambiguous.
_WORK, _STAGING, _TRASH = ".unfinished", ".publishing", ".finished"
_PLAN = "plan.json"
_log = logging.getLogger(__name__)


def read_metrics(path: Path) -> dict[str, Any]:
    """Return a finished run's `metrics.json`, in the current format."""
    if not (path / METRICS).is_file():
        raise UserError(f"{path} holds no finished run: it has no {METRICS}")
    with wrap_read_errors(path / METRICS):
        metrics: dict[str, Any] = json.loads((path / METRICS).read_text("utf-8"))
        if metrics.get("format_version") not in (1, FORMAT_VERSION) or "files" not in metrics:
            raise UserError(f"{path / METRICS} was not written by this version of keras-wiener")
        return migrate_metrics(metrics)


def validate_output_directory(path: Path, overwrite: bool) -> None:
    """Raise a `UserError` unless `path` is new, empty, resumable, or a run to `overwrite`."""
    if path.exists() and not path.is_dir():
        raise UserError(f"--out {path} is a file, not a directory")
    if (path / _WORK / _PLAN).exists() or (path / _STAGING).exists():
        return
    if (path / METRICS).exists():
        read_metrics(path)
        if not overwrite:
            raise UserError(
                f"{path} holds a finished run; choose another --out or pass --overwrite"
            )
    elif any(path.glob("[!.]*")):
        raise UserError(f"{path} holds other files; choose a new or empty directory as --out")


def write_json(path: Path, content: object) -> None:
    """Write `content` atomically as strict JSON."""
    text = json.dumps(content, indent=2, allow_nan=False) + "\n"
    # Imported here, since the library loads TensorFlow and this module is imported before it.
    from keras_wiener.atomic_write import write_atomically

    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


class RunDirectory:
    """A run in progress. It writes to a hidden directory, so an earlier run stays intact.

    Attributes:
        path: The output directory.
        work: The directory for checkpoints and other state, which `publish_results` deletes.
        results: The directory for output files, which `publish_results` moves to `path`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / _WORK
        self.results = self.work / replacement.RESULTS

    def load_or_compute(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, or its JSON value from before the run was interrupted."""
        path = self.work / f"{name}.json"
        if not path.exists():
            write_json(path, compute())
        return json.loads(path.read_text("utf-8"))

    def validate_output_names(self, names: Iterable[str]) -> None:
        """Raise a `UserError` if an output in `names` would replace a file that no run wrote."""
        replacement.validate_no_conflicts(self.path, names, self._list_replaced_files())

    def publish_results(self, metrics: dict[str, Any]) -> None:
        """Replace the earlier run, if any, by `results` and `metrics` in one step."""
        files = sorted({path.name for path in self.results.glob("[!.]*")} - {METRICS})
        self.validate_output_names(files)
        write_json(
            self.results / METRICS, {"format_version": FORMAT_VERSION, **metrics, "files": files}
        )
        write_json(self.work / replacement.REPLACED, self._list_replaced_files())
        self.work.rename(self.path / _STAGING)
        _publish_staged_run(self.path)

    def _list_replaced_files(self) -> list[str]:
        if not (self.path / METRICS).exists():
            return []
        names = [METRICS, *read_metrics(self.path)["files"]]
        return [
            path.name for path in self.path.glob("[!.]*") if path.name in names and path.is_file()
        ]


@contextlib.contextmanager
def open_run(
    path: Path, plan: dict[str, Any], overwrite: bool, output_names: Iterable[str] = ()
) -> Iterator[RunDirectory]:
    """Lock `path`, and start or resume a run there.

    Args:
        path: The output directory.
        plan: The settings and data fingerprint. An unfinished run with the same plan is resumed.
        overwrite: Whether to replace a finished run, or an unfinished one with another plan.
        output_names: Files that the run will write besides its figure and report, so that a
            conflict with a user's file is reported before any work is done.

    Raises:
        UserError: If `path` is locked, or holds something that must not be replaced.
    """
    validate_output_directory(path, overwrite)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another run is writing to {path}") from None
    with lock:
        shutil.rmtree(path / _TRASH, ignore_errors=True)
        if (path / _STAGING).exists():
            _publish_staged_run(path)
        validate_output_directory(path, overwrite)
        run = RunDirectory(path)
        run.validate_output_names({FIGURE, REPORT, *output_names})
        if _can_resume(run, plan, overwrite):
            _log.info("Resuming the run in %s", path)
            for partial_path in list(run.work.rglob(".partial-*")):
                partial_path.unlink()
        else:
            if run.work.exists():
                _delete_directory(run.work)
            run.results.mkdir(parents=True)
            write_json(run.work / _PLAN, plan)
        yield run


def _can_resume(run: RunDirectory, plan: dict[str, Any], overwrite: bool) -> bool:
    if not (run.work / _PLAN).exists():
        return False
    stored_plan = json.loads((run.work / _PLAN).read_text("utf-8"))
    plan = json.loads(json.dumps(plan))  # Tuples become lists, as in the stored plan.
    changed = sorted(name for name in plan | stored_plan if plan.get(name) != stored_plan.get(name))
    if changed and not overwrite:
        raise UserError(
            f"{run.path} holds an unfinished run that differs in {', '.join(changed)}; "
            "repeat its command to resume it, or pass --overwrite"
        )
    return not changed


def _publish_staged_run(path: Path) -> None:
    replacement.replace_files(path / _STAGING, METRICS)
    _delete_directory(path / _STAGING)


def _delete_directory(path: Path) -> None:
    # Renamed first, so that a partly deleted directory is never taken for valid state.
    shutil.rmtree(path.rename(path.with_name(_TRASH)))
