"""The pooled features of Inception-v3 (Szegedy et al., CVPR 2016), with timm's layer names."""

import numpy as np
import tensorflow as tf

from keras_wiener.backend import cache_traces
from keras_wiener_applications.evaluation import pretrained

WEIGHTS = pretrained.PublishedWeights(
    "timm/inception_v3.tv_in1k", "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb"
)
INPUT_SIZE = 299


class Inception:
    """Computes the features that FID compares. The weights are downloaded on first use."""

    def __init__(self) -> None:
        self._weights = pretrained.read_weights(WEIGHTS.fetch_file())
        self._traced_features = cache_traces(self._compute_features, dynamic_axes="spatial")

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Return the `(batch, 2048)` features of gray or RGB images in [0, 1]."""
        return np.asarray(self._traced_features(pretrained.convert_to_rgb(images)))

    def _apply_layer(
        self, x: tf.Tensor, name: str, stride: int = 1, padded: bool = True
    ) -> tf.Tensor:
        """Apply a convolution with its batch normalization folded in."""
        gamma, beta, mean, variance = (
            self._weights[f"{name}.bn.{parameter}"]
            for parameter in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-3)
        kernel = self._weights[f"{name}.conv.weight"] * scale[:, None, None, None]
        return pretrained.apply_convolution(
            x, kernel, beta - mean * scale, stride, "SAME" if padded and stride == 1 else "VALID"
        )

    def _apply_branch(
        self, x: tf.Tensor, prefix: str, depth: int, last_stride: int = 1
    ) -> tf.Tensor:
        for layer in range(1, depth + 1):
            x = self._apply_layer(x, f"{prefix}_{layer}", last_stride if layer == depth else 1)
        return x

    def _merge_branches(self, x: tf.Tensor, block: str, *branches: tf.Tensor) -> tf.Tensor:
        """Concatenate `branches` with the block's 1×1 and pooling branches."""
        # PyTorch's average pool counts the padding; TensorFlow's "SAME" does not.
        pooled = tf.nn.avg_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "VALID")
        pointwise = self._apply_layer(x, f"{block}.branch1x1")
        pooled = self._apply_layer(pooled, f"{block}.branch_pool")
        return tf.concat([pointwise, *branches, pooled], -1)

    def _compute_features(self, images: tf.Tensor) -> tf.Tensor:
        def apply_max_pool(x: tf.Tensor) -> tf.Tensor:
            return tf.nn.max_pool2d(x, 3, 2, "VALID")

        x = 2 * tf.image.resize(images, (INPUT_SIZE, INPUT_SIZE)) - 1
        x = self._apply_layer(x, "Conv2d_1a_3x3", 2)
        x = self._apply_layer(x, "Conv2d_2a_3x3", padded=False)
        x = apply_max_pool(self._apply_layer(x, "Conv2d_2b_3x3"))
        x = self._apply_layer(x, "Conv2d_3b_1x1")
        x = apply_max_pool(self._apply_layer(x, "Conv2d_4a_3x3", padded=False))
        for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
            single = self._apply_branch(x, f"{block}.branch5x5", 2)
            double = self._apply_branch(x, f"{block}.branch3x3dbl", 3)
            x = self._merge_branches(x, block, single, double)
        single = self._apply_layer(x, "Mixed_6a.branch3x3", 2)
        double = self._apply_branch(x, "Mixed_6a.branch3x3dbl", 3, last_stride=2)
        x = tf.concat([single, double, apply_max_pool(x)], -1)
        for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
            single = self._apply_branch(x, f"{block}.branch7x7", 3)
            double = self._apply_branch(x, f"{block}.branch7x7dbl", 5)
            x = self._merge_branches(x, block, single, double)
        single = self._apply_branch(x, "Mixed_7a.branch3x3", 2, last_stride=2)
        double = self._apply_branch(x, "Mixed_7a.branch7x7x3", 4, last_stride=2)
        x = tf.concat([single, double, apply_max_pool(x)], -1)
        for block in ("Mixed_7b", "Mixed_7c"):
            branches = []
            for prefix, depth in ((f"{block}.branch3x3", 1), (f"{block}.branch3x3dbl", 2)):
                shared = self._apply_branch(x, prefix, depth)
                branches += [self._apply_layer(shared, f"{prefix}_{depth + 1}{s}") for s in "ab"]
            x = self._merge_branches(x, block, *branches)
        return tf.reduce_mean(x, [1, 2])
