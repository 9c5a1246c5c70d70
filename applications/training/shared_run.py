"""The run directory of an experiment that several workers train."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_wiener_applications.runs.directory import RunDirectory, open_run
from keras_wiener_applications.training import cluster


@contextlib.contextmanager
def open_shared_run(
    path: Path, plan: dict[str, Any], overwrite: bool, output_names: Iterable[str] = ()
) -> Iterator[RunDirectory]:
    """Call `open_run` on the chief. Other workers get a temporary directory instead of `path`."""
    cluster.validate_same_plan(plan)
    with contextlib.ExitStack() as stack:
        if not cluster.is_chief():
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield stack.enter_context(open_run(path, plan, overwrite, output_names))
