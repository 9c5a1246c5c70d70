"""Tiles and FFTs on JAX. `tensorflow.py` documents the interface."""

import math
from collections.abc import Callable, Sequence

import jax

from keras_wiener.backend import jax as primitives
from keras_wiener.backend.common import Tensor

# Padded elements per tile. XLA runs one tile at a time and splits each step over its threads.
_TILE_ELEMENTS = 2**20


def map_tiles(
    function: Callable[..., Sequence[Tensor]], stacks: Sequence[Tensor], lengths: Sequence[int]
) -> list[Tensor]:
    """Return `function(*stacks)`, one tile at a time on a CPU."""
    plane_count, max_rows = stacks[0].shape[0], _TILE_ELEMENTS // math.prod(lengths)
    # With an even number of planes, two threads do not exchange data between an FFT's axes.
    tile_rows = max(max_rows + max_rows % 2, 1)
    is_symbolic = not isinstance(plane_count, int)
    if jax.default_backend() != "cpu" or is_symbolic or plane_count <= tile_rows:
        return list(function(*stacks))

    def process_plane(planes: Sequence[Tensor]) -> list[Tensor]:
        return [result[0] for result in function(*(plane[None] for plane in planes))]

    return list(jax.lax.map(process_plane, list(stacks), batch_size=tile_rows))


def compute_padded_rfft(planes: Tensor, lengths: Sequence[int]) -> Tensor:
    """Return the half spectrum. Pruning the padding saves no more than its transposes cost."""
    return primitives.compute_rfftn(planes, lengths)


def map_spectra(function: Callable[..., Sequence[Tensor]], *spectra: Tensor) -> Sequence[Tensor]:
    """Return `function(*spectra)`, since a spectrum is one tensor."""
    return function(*spectra)


def compute_cropped_irfft(spectrum: Tensor, lengths: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """Invert `compute_padded_rfft`, and keep the first `sizes` entries of each axis."""
    return primitives.compute_irfftn(spectrum, lengths)[(..., *map(slice, sizes))]
