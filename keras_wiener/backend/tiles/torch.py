"""Tiles and FFTs on PyTorch. `tensorflow.py` documents the interface."""

import math
from collections.abc import Callable, Sequence

import torch

from keras_wiener.backend import torch as primitives
from keras_wiener.backend.common import Tensor

# Padded elements per tile.
_TILE_ELEMENTS = 2**20
# On a smaller tile, the extra calls cost more than pruning saves.
_MIN_PRUNED_ELEMENTS = 2**18


def map_tiles(
    function: Callable[..., Sequence[Tensor]], stacks: Sequence[Tensor], lengths: Sequence[int]
) -> list[Tensor]:
    """Return `function(*stacks)`, one tile at a time on a CPU."""
    tile_rows = max(_TILE_ELEMENTS // math.prod(lengths), 1)
    if not stacks[0].is_cpu or stacks[0].shape[0] <= tile_rows:
        return list(function(*stacks))
    tiles = zip(*(stack.split(tile_rows) for stack in stacks), strict=True)
    return [torch.cat(parts) for parts in zip(*(function(*tile) for tile in tiles), strict=True)]


def _is_pruned(values: Tensor, lengths: Sequence[int]) -> bool:
    """Whether to transform axis by axis, which skips the rows that are padding."""
    return values.is_cpu and values.shape[0] * math.prod(lengths) >= _MIN_PRUNED_ELEMENTS


def compute_padded_rfft(planes: Tensor, lengths: Sequence[int]) -> Tensor:
    """Return the half spectrum of a tile that is zero-padded to `lengths`."""
    if not _is_pruned(planes, lengths):
        return primitives.compute_rfftn(planes, lengths)
    spectrum = torch.fft.rfft(planes, lengths[-1])
    for length in lengths[-2::-1]:
        # Rotating the axes keeps each transform contiguous. Padding shares the rotation's copy.
        rows = spectrum.movedim(-1, 1)
        if rows.shape[-1] < length:
            padded = rows.new_zeros(*rows.shape[:-1], length)
            padded.narrow(-1, 0, rows.shape[-1]).copy_(rows)
            rows = padded
        spectrum = torch.fft.fft(rows)
    return spectrum


def map_spectra(function: Callable[..., Sequence[Tensor]], *spectra: Tensor) -> Sequence[Tensor]:
    """Return `function(*spectra)`, since a spectrum is one tensor."""
    return function(*spectra)


def compute_cropped_irfft(spectrum: Tensor, lengths: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """Invert `compute_padded_rfft`, and keep the first `sizes` entries of each axis."""
    if not _is_pruned(spectrum, lengths):
        return primitives.compute_irfftn(spectrum, lengths)[(..., *map(slice, sizes))]
    for size in sizes[:-1]:
        spectrum = torch.fft.ifft(spectrum).narrow(-1, 0, size).movedim(1, -1)
    return torch.fft.irfft(spectrum, lengths[-1]).narrow(-1, 0, sizes[-1])
