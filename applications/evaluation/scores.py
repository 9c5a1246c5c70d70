"""Scores of restored images against references, per image, per volume and for a whole set."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_wiener import image_quality
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.evaluation import fid, lpips
from keras_wiener_applications.settings import PerceptualSettings

type Scores = dict[str, float]

_VOLUME_NOTE = "A volume or DICOM series is scored as a whole: its PSNR comes from all its voxels."


def clear_padding(references: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set both to 0 where `references` is NaN."""
    is_padding = np.isnan(references)
    return np.where(is_padding, 0, references), np.where(is_padding, 0, candidates)


def convert_to_score_units(
    cache: ImageCache, references: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Clip `candidates` to [0, 1], which holds the whole data set, and divide by its data range."""
    convert = cache.intensity.to_score_units
    return convert(references), convert(np.clip(candidates, 0, 1))


class Scorer:
    """Scores one method after another against the same `count` references, in the same order.

    Pretrained networks load here, so that a missing one is reported before training.
    """

    def __init__(self, count: int, settings: PerceptualSettings | None = None) -> None:
        self._lpips_networks: list[lpips.LpipsNetwork] = []
        self._fid: fid.Fid | None = None
        self._volumes: dict[str, list[tuple[int, Scores]]] = collections.defaultdict(list)
        self._has_volumes = False
        if settings is None or not settings.perceptual:
            return
        for backbone in settings.lpips:
            weights, heads = getattr(settings, f"{backbone}_weights"), settings.lpips_heads
            network = lpips.LpipsNetwork(
                backbone,
                Path(weights).expanduser() if weights else None,
                Path(heads, f"{backbone}.pth").expanduser() if heads else None,
            )
            self._lpips_networks.append(network)
        if settings.fid and count > 1:
            self._fid = fid.Fid(count)

    def validate_image_shape(self, shape: tuple[int, ...]) -> None:
        """Raise now whatever the pretrained networks would raise for images of `shape`."""
        for network in self._lpips_networks:
            network(*np.zeros((2, 1, *shape), np.float32))

    def score_batch(
        self, references: np.ndarray, candidates: np.ndarray, volumes: Sequence[str]
    ) -> list[Scores]:
        """Return each image's scores, and add them to its volume's.

        Images are channels-last and on a data range of 1. NaN in `references` marks padding.
        """
        valid_mask = ~np.isnan(references).any(axis=-1)
        references, candidates = clear_padding(references, candidates)
        columns = image_quality.compute_pixel_scores(
            references, candidates, None if valid_mask.all() else valid_mask
        )
        for network in self._lpips_networks:
            columns[network.score_key] = network(references, candidates)
        if self._fid:
            self._fid.add_batch(references, candidates)
        table = np.array(list(columns.values())).T.tolist()
        rows = [dict(zip(columns, values, strict=True)) for values in table]
        for volume, mask, row in zip(volumes, valid_mask, rows, strict=True):
            self._volumes[volume].append((int(mask.sum()), row))
        return rows

    def get_volume_scores(self) -> dict[str, Scores]:
        """Return the scores of each volume since the last `compute_set_scores`."""
        return {name: _pool_slices(slices) for name, slices in self._volumes.items()}

    def compute_set_scores(self) -> Scores:
        """Return the means over volumes, with the FID, and start the next method."""
        rows = list(self.get_volume_scores().values())
        self._has_volumes |= any(len(slices) > 1 for slices in self._volumes.values())
        self._volumes.clear()
        means = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
        return means | (self._fid.compute_scores() if self._fid else {})

    def score_cached_images(
        self, cache: ImageCache, indices: np.ndarray, candidates: np.ndarray
    ) -> None:
        """Score `candidates`, in the cache's scaling, against the images at `indices`."""
        pair = convert_to_score_units(cache, cache.read_images(indices, np.nan), candidates)
        self.score_batch(*pair, volumes=[cache.images[index].volume for index in indices])

    def get_notes(self) -> list[str]:
        """Say how the scores were taken."""
        notes = [_VOLUME_NOTE] * self._has_volumes
        notes += [network.note for network in self._lpips_networks]
        return notes + ([self._fid.get_note()] if self._fid else [])


def _pool_slices(slices: Sequence[tuple[int, Scores]]) -> Scores:
    if len(slices) == 1:
        return slices[0][1]
    pixel_counts, rows = zip(*slices, strict=True)
    weights = pixel_counts if any(pixel_counts) else None
    pooled = {
        key: float(np.average([row[key] for row in rows], weights=weights)) for key in rows[0]
    }
    return pooled | {"psnr": float(image_quality.convert_to_psnr(pooled["mse"]))}
