"""The three measures as tensor computations, which `losses` and `metrics` wrap for Keras."""
