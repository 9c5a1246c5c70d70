"""LPIPS (Zhang et al., CVPR 2018), version 0.1, on VGG-16 or AlexNet."""

import dataclasses
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from keras_wiener.backend import cache_traces
from keras_wiener.batching import compute_batch_size, split_batches
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.evaluation import pretrained
from keras_wiener_applications.evaluation.pretrained import PublishedWeights

type Backbone = Literal["vgg", "alex"]

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MAX_BATCH_PIXELS = 2**17
_HEADS_URL = (
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/"
    "082bb24f84c091ea94de2867d34c4544f68e0963/lpips/weights/v0.1"
)


class _Block(NamedTuple):
    """Convolutions of one width, after an optional max pooling. LPIPS compares their output."""

    layer_indices: tuple[int, ...]
    channel_count: int
    pool_size: int | None
    kernel_size: int = 3
    stride: int = 1
    padding: int = 1


@dataclasses.dataclass(frozen=True)
class _Variant:
    title: str
    score_key: str
    min_size: int
    blocks: tuple[_Block, ...]
    weights: PublishedWeights
    heads: PublishedWeights


_VARIANTS = {
    "vgg": _Variant(
        title="VGG",
        score_key="lpips",
        min_size=16,
        blocks=(
            _Block((0, 2), 64, None),
            _Block((5, 7), 128, 2),
            _Block((10, 12, 14), 256, 2),
            _Block((17, 19, 21), 512, 2),
            _Block((24, 26, 28), 512, 2),
        ),
        weights=PublishedWeights(
            "timm/vgg16.tv_in1k", "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
        ),
        heads=PublishedWeights(
            f"{_HEADS_URL}/vgg.pth",
            "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
        ),
    ),
    "alex": _Variant(
        title="AlexNet",
        score_key="lpips_alex",
        min_size=31,
        blocks=(
            _Block((0,), 64, None, kernel_size=11, stride=4, padding=2),
            _Block((3,), 192, 3, kernel_size=5, padding=2),
            _Block((6,), 384, 3),
            _Block((8,), 256, None),
            _Block((10,), 256, None),
        ),
        weights=PublishedWeights(
            "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
            "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
        ),
        heads=PublishedWeights(
            f"{_HEADS_URL}/alex.pth",
            "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",
        ),
    ),
}
# The smallest image side that leaves each backbone's last layer one pixel.
MIN_SIZES = {backbone: variant.min_size for backbone, variant in _VARIANTS.items()}


class LpipsNetwork:
    """Computes the LPIPS distance between pairs of images.

    Args:
        backbone: The feature network, "vgg" or "alex".
        weights_path: A safetensors or PyTorch file with torchvision's `features.N.weight` and
            `features.N.bias`. By default the published ImageNet weights are downloaded.
        heads_path: Such a file with LPIPS's `linN.model.1.weight`. By default the authors' file is
            taken from their `lpips` package if it is installed, or else downloaded.

    Attributes:
        score_key: The name of this variant's score: "lpips" or "lpips_alex".
        note: A sentence for reports that identifies the weights.

    Raises:
        UserError: If a file cannot be downloaded or read, or does not fit `backbone`.
    """

    def __init__(
        self, backbone: Backbone, weights_path: Path | None = None, heads_path: Path | None = None
    ) -> None:
        self._variant = variant = _VARIANTS[backbone]
        weight_shapes, head_shapes = _get_tensor_shapes(variant.blocks)
        heads_file = heads_path or _fetch_heads(backbone)
        self._heads = [head.ravel() for head in _read_tensors(heads_file, head_shapes).values()]
        self._weights = _read_tensors(weights_path or variant.weights.fetch_file(), weight_shapes)
        self._traced_distances = cache_traces(self._compute_distances, dynamic_axes="spatial")
        self.score_key = variant.score_key
        weights = _describe_file(weights_path) if weights_path else variant.weights.location
        heads = _describe_file(heads_path) if heads_path else "LPIPS version 0.1"
        self.note = f"LPIPS ({variant.title}) uses {weights} with the linear heads of {heads}."

    def __call__(self, references: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the distance of each pair of `(batch, height, width, 1 or 3)` images in [0, 1]."""
        height, width = references.shape[1:3]
        if min(height, width) < self._variant.min_size:
            raise UserError(
                f"LPIPS ({self._variant.title}) needs images of at least {self._variant.min_size} "
                f"pixels a side, but these are {height}×{width}"
            )
        batch_size = compute_batch_size((height, width), _MAX_BATCH_PIXELS)
        batches = (
            split_batches(pretrained.convert_to_rgb(images), batch_size)
            for images in (references, candidates)
        )
        return np.concatenate(list(map(self._traced_distances, *batches, strict=True)))

    def _compute_distances(self, references: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        features = (tf.concat([references, candidates], 0) - _IMAGENET_MEAN) / _IMAGENET_STD
        distances = 0.0
        for block, head in zip(self._variant.blocks, self._heads, strict=True):
            if block.pool_size:
                features = tf.nn.max_pool2d(features, block.pool_size, 2, "VALID")
            # A strided "SAME" convolution pads differently from PyTorch's.
            margins = [[0, 0], [block.padding] * 2, [block.padding] * 2, [0, 0]]
            for index in block.layer_indices:
                features = pretrained.apply_convolution(
                    features,
                    self._weights[f"features.{index}.weight"],
                    self._weights[f"features.{index}.bias"],
                    block.stride,
                    "SAME" if block.stride == 1 else margins,
                )
            normalized = tf.split(tf.math.l2_normalize(features, -1, epsilon=1e-20), 2)
            channel_errors = tf.reduce_mean(tf.math.squared_difference(*normalized), [1, 2])
            distances += tf.reduce_sum(channel_errors * head, -1)
        return distances


def _get_tensor_shapes(
    blocks: tuple[_Block, ...],
) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    """Return the expected shapes of the backbone's tensors and of the heads, by name."""
    weights: dict[str, tuple[int, ...]] = {}
    heads: dict[str, tuple[int, ...]] = {}
    input_count = 3
    for block_index, block in enumerate(blocks):
        output_count, size = block.channel_count, block.kernel_size
        heads[f"lin{block_index}.model.1.weight"] = (1, output_count, 1, 1)
        for index in block.layer_indices:
            weights[f"features.{index}.weight"] = (output_count, input_count, size, size)
            weights[f"features.{index}.bias"] = (output_count,)
            input_count = output_count
    return weights, heads


def _read_tensors(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    tensors = pretrained.read_weights(path, shapes)
    for name, shape in shapes.items():
        if name not in tensors or tensors[name].shape != shape:
            raise UserError(f"{path} has no tensor {name} of shape {shape}")
        if not np.isfinite(tensors[name]).all():
            raise UserError(f"{name} in {path} has NaN or infinite values")
    return {name: np.asarray(tensors[name], np.float32) for name in shapes}


def _fetch_heads(backbone: Backbone) -> Path:
    heads = _VARIANTS[backbone].heads
    # The package is located but not imported, since it would import PyTorch.
    package = importlib.util.find_spec("lpips")
    if package is None or package.origin is None:
        return heads.fetch_file()
    path = Path(package.origin).parent / "weights" / "v0.1" / f"{backbone}.pth"
    heads.verify_file(path)
    return path


def _describe_file(path: Path) -> str:
    return f"{path.name} (SHA-256 {pretrained.compute_sha256(path)[:8]})"


# Aliases for scores.py, until it uses `LpipsNetwork`.
