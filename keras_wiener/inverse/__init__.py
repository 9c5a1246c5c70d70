"""Inverse problems: operators, regularizers and the solvers of ½‖Ax - y‖² + weight · R(x)."""

from keras_wiener.errors import DivergenceError
from keras_wiener.inverse.data_terms import WienerDataTerm
from keras_wiener.inverse.operators.base import Operator
from keras_wiener.inverse.operators.blur import Blur, gaussian_kernel
from keras_wiener.inverse.operators.fourier import SubsampledFourier, line_mask
from keras_wiener.inverse.operators.pointwise import Identity, Mask
from keras_wiener.inverse.operators.real_view import from_channels, to_channels
from keras_wiener.inverse.operators.tomography.radon import Radon
from keras_wiener.inverse.regularizers.adversarial import AdversarialRegularizer
from keras_wiener.inverse.regularizers.critics import convex_critic, light_critic, paper_critic
from keras_wiener.inverse.regularizers.variation import TGV, TV, SecondOrderTV
from keras_wiener.inverse.solvers.bregman_iteration import bregman
from keras_wiener.inverse.solvers.history import History
from keras_wiener.inverse.solvers.reconstruction import reconstruct

__all__ = [
    "TGV",
    "TV",
    "AdversarialRegularizer",
    "Blur",
    "DivergenceError",
    "History",
    "Identity",
    "Mask",
    "Operator",
    "Radon",
    "SecondOrderTV",
    "SubsampledFourier",
    "WienerDataTerm",
    "bregman",
    "convex_critic",
    "from_channels",
    "gaussian_kernel",
    "light_critic",
    "line_mask",
    "paper_critic",
    "reconstruct",
    "to_channels",
]
