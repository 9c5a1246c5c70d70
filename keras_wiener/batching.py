"""Splits an array into batches along its first axis."""

import math
from collections.abc import Sequence
from typing import Any


def compute_batch_size(sample_shape: Sequence[int], max_elements: int = 2**20) -> int:
    """Return how many samples of `sample_shape` fit in `max_elements`, and at least 1."""
    return max(max_elements // max(math.prod(sample_shape), 1), 1)


def split_batches(array: Any, batch_size: int | None = None) -> list[Any]:
    """Return consecutive slices of `batch_size` rows; by default of about a million elements."""
    batch_size = batch_size or compute_batch_size(array.shape[1:])
    return [array[start : start + batch_size] for start in range(0, len(array), batch_size)]
