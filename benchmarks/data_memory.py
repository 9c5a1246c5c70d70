"""Peak memory of one epoch of `keras-wiener compress` on 1,000 and on 10,000 image files."""

import tempfile
from pathlib import Path

import numpy as np
import peak_memory
from PIL import Image

from keras_wiener_applications import cli


def measure_peak_megabytes(image_count: int) -> float:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_directory = Path(temporary_directory, "images")
        image_directory.mkdir()
        for index in range(image_count):
            pixels = rng.integers(0, 256, (64, 64, 3), np.uint8)
            Image.fromarray(pixels).save(image_directory / f"{index}.png")
        paths = ["--data", str(image_directory), "--out", f"{temporary_directory}/run"]
        cli.main(["compress", *paths, "--losses", "wiener", "--epochs", "1"])
    return peak_memory.read_memory_megabytes("VmHWM")


if __name__ == "__main__":
    for image_count in (1_000, 10_000):
        megabytes = peak_memory.run_in_new_process(measure_peak_megabytes, image_count)
        print(f"{image_count} images: {megabytes:.0f} MB")
