"""The energies that `WienerDiffusion` can sample from."""

from keras_wiener.diffusion.energies.equation10 import Equation10
from keras_wiener.diffusion.energies.soft_minimum import SoftMinimum

__all__ = ["Equation10", "SoftMinimum"]
