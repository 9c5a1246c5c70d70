"""The Rayleigh quotient: the fraction of the filter's energy away from zero lag."""

import dataclasses
from typing import override

from keras_wiener import filters
from keras_wiener.backend import Tensor, get_shape, ops
from keras_wiener.measures.base import Measure
from keras_wiener.spectral import normalization, weightings
from keras_wiener.spectral.layout import get_last_axes


@dataclasses.dataclass(kw_only=True, eq=False)
class RayleighMeasure(Measure):
    display_name = "Rayleigh quotient"
    # For values >= 1 the filter's zero lag is never negative, so -y is not a second minimum.
    default_prewhitening = 1.0

    weighting: weightings.Weighting = "laplace"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.weighting = weightings.validate_weighting(self.weighting)

    @override
    def _compute_values(self, source: Tensor, result: Tensor, training: bool) -> Tensor:
        lags = self._make_lags(get_shape(source)[3:])
        if self.is_relative:
            # With equal norms, scaling the prediction toward 0 cannot leave only λ's spike.
            source, result = (
                normalization.standardize_planes(x, lags.rank) for x in (source, result)
            )
        energy = ops.square(filters.compute_filters(source, result, lags, self.prewhitening_value))
        if lags.is_truncated:
            energy = energy * weightings.compute_squared_weights("uniform", lags, energy.dtype)
        penalty = weightings.compute_squared_weights(
            self.weighting, lags, energy.dtype, rising=True
        )
        axes = get_last_axes(lags.rank)
        total = normalization.replace_zeros_with_ones(ops.sum(energy, axes))
        return ops.sum(penalty * energy, axes) / total
