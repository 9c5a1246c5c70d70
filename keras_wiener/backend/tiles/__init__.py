"""Tiling and zero-padded FFTs for the loss's fused pass, arranged for each backend's CPU runtime.

Nothing here is differentiable. `tensorflow.py` documents the interface.
"""

import importlib
from typing import TYPE_CHECKING

from keras_wiener.backend.common import NAME

if TYPE_CHECKING:
    from keras_wiener.backend.tiles import tensorflow as _framework
else:
    _framework = importlib.import_module(f"{__name__}.{NAME}")

compute_cropped_irfft = _framework.compute_cropped_irfft
compute_padded_rfft = _framework.compute_padded_rfft
map_spectra = _framework.map_spectra
map_tiles = _framework.map_tiles
