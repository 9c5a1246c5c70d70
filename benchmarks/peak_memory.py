"""Peak resident memory, each measurement in a separate process. Linux only."""

import concurrent.futures
import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def read_memory_megabytes(field: str) -> float:
    """Return `VmRSS` (current resident memory) or `VmHWM` (its peak)."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def run_in_new_process(function: Callable[..., float], *args: Any) -> float:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()
