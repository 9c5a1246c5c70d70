"""Training-free sampling from references. Importing this package loads TensorFlow Probability."""

from keras_wiener.diffusion.energies import Equation10, SoftMinimum
from keras_wiener.diffusion.kernels import LangevinKernel, MetropolisKernel
from keras_wiener.diffusion.sampler import WienerDiffusion
from keras_wiener.diffusion.schedules import Schedule
from keras_wiener.errors import DivergenceError

__all__ = [
    "DivergenceError",
    "Equation10",
    "LangevinKernel",
    "MetropolisKernel",
    "Schedule",
    "SoftMinimum",
    "WienerDiffusion",
]
