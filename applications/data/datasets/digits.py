"""The built-in labeled data: the handwritten digits that ship with scikit-learn."""

from collections.abc import Iterator

import numpy as np

from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.record import ImageRecord


def read_digits() -> Iterator[ImageRecord]:
    """Yield the 1,797 UCI digits (Alpaydin and Kaynak), enlarged from 8 x 8 to MNIST's layout."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (digit, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        enlarged = transforms.resize_image(digit[..., None].astype(np.float32) / 16, 20, 20)
        pixels = np.pad(enlarged[..., 0], 4)
        yield ImageRecord(
            name=f"digits#{index}", pixels=pixels, nominal_range=(0, 1), label=str(label)
        )
