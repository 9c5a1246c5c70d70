"""A small classifier that scores generated images, independent of the generator."""

import keras
from keras import layers


def build_judge(shape: tuple[int, int, int], classes: int) -> keras.Model:
    """Build the classifier with which `generate` scores its samples.

    Args:
        shape: The height, width and channel count.
        classes: The number of classes.

    Returns:
        A model from images to logits, whose penultimate layer is named `features`.
    """
    images = features = keras.Input(shape, name="images")
    for filters in (16, 32):
        features = layers.Conv2D(filters, 5, 2, "same", activation="relu")(features)
    while max(features.shape[1:3]) > 8:
        features = layers.Conv2D(32, 3, 2, "same", activation="relu")(features)
    features = layers.Dropout(0.2)(layers.Flatten()(features))
    features = layers.Dense(128, "relu", name="features")(features)
    return keras.Model(images, layers.Dense(classes)(features), name="judge")
