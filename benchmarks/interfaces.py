"""Times every feature through each interface, on a small input and on one ten times larger.

"Python" is the call under `tf.function` where possible, without XLA. "Served" is the export in
TensorFlow's C++ loader, without a network.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from skimage import data
from timing import time_side_by_side

import keras_wiener as kw
from keras_wiener import image_quality, inverse, serving
from keras_wiener_applications import models

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import served

ROW_COUNTS = (2, 20)


class Feature(NamedTuple):
    """A benchmark case. `function` takes, in order, the inputs from `make_request(row_count)`."""

    name: str
    function: Callable[..., Any]
    make_request: Callable[[int], dict[str, Any]]
    model: Any
    export_options: dict[str, Any]


def make_crops(count: int, size: int, channels: int = 1) -> np.ndarray:
    corners = np.random.default_rng(0).integers(512 - size, size=(count, 2))
    image = data.astronaut()[..., :channels].astype(np.float32) / 255
    return np.stack([image[top : top + size, left : left + size] for top, left in corners])


def make_image_request(name: str, size: int, channels: int, row_count: int) -> dict[str, Any]:
    return {name: make_crops(row_count, size, channels)}


def build_features() -> Iterator[Feature]:
    for name, model, request_options in (
        ("autoencoder", models.build_autoencoder(), ("inputs", 64, 3)),
        ("unet", models.build_unet(linear_path=9), ("images", 256, 1)),
    ):
        make_request = functools.partial(make_image_request, *request_options)
        yield Feature(name, tf.function(model), make_request, model, {})

    def compare_images(a: tf.Tensor, b: tf.Tensor) -> tuple[Any, ...]:
        scores = image_quality.compute_pixel_scores(a, b)
        return scores, kw.estimate_shift(a, b), kw.wiener_filter(a, b, max_lag=16)

    def make_pairs(row_count: int) -> dict[str, np.ndarray]:
        images = make_crops(row_count, 128, 3)
        return {"reference": images, "candidate": images[::-1]}

    service = serving.comparison_service()
    yield Feature("comparison", tf.function(compare_images), make_pairs, service, {})

    classifier = kw.WienerNeighborsClassifier().fit(make_crops(10_000, 40), np.arange(10_000) % 10)
    search = functools.partial(classifier.kneighbors, return_shift=True)
    make_request = functools.partial(make_image_request, "signals", 40, 1)
    yield Feature("neighbors", search, make_request, classifier, {})

    rng = np.random.default_rng(0)
    diffusion = kw.WienerDiffusion(rng.standard_normal((5000, 31), np.float32))
    yield Feature(
        "diffusion",
        lambda seeds: diffusion.sample(len(seeds), 0),
        lambda row_count: {"seeds": np.arange(16 * row_count)},
        diffusion,
        {},
    )

    radon, critic = inverse.Radon((128, 128), 30), inverse.AdversarialRegularizer()
    critic.compile("adam")
    clean_images = make_crops(64, 32)
    critic.fit(clean_images + rng.normal(0, 0.1, clean_images.shape), clean_images, verbose=0)

    def make_sinograms(row_count: int) -> dict[str, np.ndarray]:
        return {"measurements": radon(make_crops(row_count, 128)).numpy()}

    for name, regularizer, max_iterations in (
        ("tv", inverse.TV(), 100),
        ("adversarial", critic, 10),
    ):
        options = {"regularizer": regularizer, "noise_level": 1.2, "max_iterations": max_iterations}
        solve = tf.function(functools.partial(inverse.reconstruct, radon, **options))
        yield Feature(name, solve, make_sinograms, radon, options)


def time_feature(feature: Feature, directory: Path) -> None:
    version = kw.export(feature.model, directory / feature.name, **feature.export_options)
    with served.load_client(version) as client:
        for row_count in ROW_COUNTS:
            inputs = feature.make_request(row_count)
            python_times, served_times = [], []
            run = functools.partial(feature.function, *map(tf.constant, inputs.values()))
            client("serving_default", **inputs)
            for _ in range(7):
                python_times.append(time_side_by_side({"": run}, rounds=1)[""])
                client("serving_default", int(150 / python_times[-1]) + 1, **inputs)
                served_times.append(1e3 * statistics.median(client.seconds))
            python_ms, served_ms = statistics.median(python_times), statistics.median(served_times)
            print(
                f"| {feature.name} | {len(next(iter(inputs.values())))} | {python_ms:.1f} "
                f"| {served_ms:.1f} | {served_ms / python_ms:.2f} |"
            )


def time_fit() -> None:
    """Time one epoch of the autoencoder with each loss, and one of the critic."""
    for image_count in (64, 640):
        images, calls = make_crops(image_count, 32, 3), {}
        for name, loss in (("MSE", "mse"), ("WienerLoss", kw.WienerLoss()), ("critic", None)):
            model: keras.Model = (
                models.build_autoencoder((32, 32, 3)) if loss else inverse.AdversarialRegularizer()
            )
            model.compile("adam", loss)
            calls[name] = functools.partial(model.fit, images, images, verbose=0)
        times = time_side_by_side(calls, rounds=2)
        summary = ", ".join(f"{name} {ms:.0f} ms" for name, ms in times.items())
        print(f"fit, {image_count} images: {summary}")


def time_process(*arguments: object) -> float:
    """Return a command's wall time in seconds."""
    start = time.perf_counter()
    subprocess.run([str(argument) for argument in arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def time_commands(directory: Path) -> None:
    program = Path(sys.executable).with_name("keras-wiener")
    print(f"--help: {min(time_process(program, '--help') for _ in range(3)):.2f} s")
    script = "import keras, time; t = time.time(); import keras_wiener; print(time.time() - t)"
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    print(f"import keras_wiener, after TensorFlow and Keras: {float(output):.2f} s")
    for count in (40, 400):
        source, run = directory / f"{count}.npz", directory / f"run{count}"
        np.savez(source, x=make_crops(count, 32), y=np.arange(count) % 2)
        paths, training = ("--data", source, "--out"), ("--size", 32, "--steps", count // 2)
        commands = {
            "compress": (*paths, run, *training),
            "impute": (*paths, f"{run}i", *training),
            "generate": (*paths, f"{run}g", *training, "--samples", count, "--methods", "wiener"),
            "classify": (*paths, f"{run}c", "--methods", "wiener"),
            "reconstruct": (*paths, f"{run}r", "--methods", "tv"),
            "apply": (run, source, "--out", f"{run}a"),
            "compare": (f"{run}a", f"{run}a"),
            "export": (run, "--out", f"{run}e"),
        }
        times = (
            f"{name} {time_process(program, name, *arguments):.1f} s"
            for name, arguments in commands.items()
        )
        print(f"{count} images:", ", ".join(times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="feature names, `fit` or `commands` (default: all)"
    )
    parts = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as temporary_directory:
        print("| Feature | Rows | Python, ms | Served, ms | Served ÷ Python |")
        for feature in build_features():
            if not parts or feature.name in parts:
                time_feature(feature, Path(temporary_directory))
        if not parts or "fit" in parts:
            time_fit()
        if not parts or "commands" in parts:
            time_commands(Path(temporary_directory))
