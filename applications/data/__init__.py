"""Input and output: file formats, intensity scaling, splits and the training pipeline."""
