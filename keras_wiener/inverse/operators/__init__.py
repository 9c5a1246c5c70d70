"""Linear maps from images to measurements."""
