"""Write the XLA programs that a GPU runs, with their inputs and the CPU's results, for `gpu.py`."""

import argparse
import functools
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import diffusion_speed
import loss_calls
import neighbors_speed
import numpy as np
import tensorflow as tf
from skimage import data

import keras_wiener as kw
from keras_wiener import backend, diffusion, image_quality, inverse

# Of a longer array only one period is stored, which gpu.py repeats. Timings are independent of
# the values, but such a case has no expected result unless the array was periodic.
MAX_STORED_ELEMENTS = 2**17
PERIOD = 4093


class Case(NamedTuple):
    """A function, whose last result is checked, and the inputs of it and of PyTorch's version."""

    function: Callable[..., tf.Tensor]
    inputs: Sequence[np.ndarray]
    torch_inputs: Sequence[np.ndarray] = ()


def make_periodic(values: np.ndarray) -> np.ndarray:
    return np.resize(values.ravel()[:PERIOD], values.shape)


def sample_patches(patch_count: int, side: int) -> np.ndarray:
    corners = np.random.default_rng(0).integers(513 - side, size=(patch_count, 2))
    photograph = data.camera().astype(np.float32) / 255
    return np.stack([photograph[r : r + side, c : c + side, None] for r, c in corners])


def build_loss_case(size: str) -> Case:
    pair = [make_periodic(values) for values in loss_calls.make_inputs(size)]
    loss = kw.WienerLoss()
    return Case(lambda x, y: loss_calls.compute_tensorflow_gradient(loss, x, y), pair, pair)


def build_equation10_case(size: str) -> Case:
    references, chains = diffusion_speed.make_inputs(size)
    sampler = diffusion.WienerDiffusion(references, energy=diffusion_speed.build_energy(references))
    return Case(diffusion_speed.build_gradient_function(sampler), [chains], (references, chains))


def build_sampling_case(size: str) -> Case:
    count, *shape = map(int, size.split("x"))
    references = (
        sample_patches(count, shape[0]) if shape[1:] else diffusion_speed.make_inputs(size)[0]
    )
    return Case(diffusion.WienerDiffusion(references).seeded(steps=200), [np.arange(64)])


def build_search_case(size: str, search: str = "exact") -> Case:
    references, queries = neighbors_speed.make_inputs(size, 32)
    classifier = kw.WienerNeighborsClassifier(
        neighbors_speed.NEIGHBORS, search=search, relative_prewhitening=neighbors_speed.PREWHITENING
    )
    classify = classifier.fit(references, np.arange(len(references)) % 10).tensor_function()
    return Case(lambda x: classify(x)["distances"], [queries], (references, queries))


def build_radon_case(size: str) -> Case:
    image_count, side, angle_count = map(int, size.split("x"))
    operator = inverse.Radon((side, side), angle_count)
    images = make_periodic(sample_patches(image_count, side))
    return Case(lambda x: operator.adjoint(operator(x)), [images])


def build_denoising_case(size: str) -> Case:
    def denoise_images(images: tf.Tensor) -> tf.Tensor:
        return inverse.reconstruct(
            inverse.Identity(), images, inverse.TV(0.08), max_iterations=100, tolerance=0.0
        )

    return Case(denoise_images, [make_periodic(sample_patches(*map(int, size.split("x"))))])


def build_ssim_case(size: str) -> Case:
    images = sample_patches(*map(int, size.split("x")))
    blurred = (images + np.roll(images, 1, 1)) / 2
    # The lambda hides the optional parameter, which the compiler API cannot bind.
    return Case(lambda x, y: image_quality.compute_ssim(x, y), [images, blurred])


CASES: dict[str, tuple[Callable[[str], Case], Sequence[str]]] = {
    "loss": (
        build_loss_case,
        ("4x32x32x3", "128x64x64x3", "32x256x256x1", "64x4096x1", "2x48x48x48x1"),
    ),
    "equation10": (build_equation10_case, ("200x31", "20000x31", "20000x51")),
    "sampling": (build_sampling_case, ("2000x31", "300x16x16", "20000x31")),
    "search": (build_search_case, ("400x16x16", "60000x40x40")),
    "shortlist": (
        functools.partial(build_search_case, search="shortlist"),
        ("2000x6x6", "60000x40x40"),
    ),
    "radon": (build_radon_case, ("1x128x30", "32x256x180")),
    "denoising": (build_denoising_case, ("32x128",)),
    "ssim": (build_ssim_case, ("16x64",)),
}


def write_case(
    archive: zipfile.ZipFile, name: str, build_case: Callable[[], Case]
) -> dict[str, Any]:
    """Write one case's program and arrays, and return its record for `cases.json`."""

    def write_array(role: str, value: Any) -> dict[str, Any]:
        array, member = np.asarray(value), f"{name} {role}"
        flat = array.ravel()
        is_periodic = np.array_equal(flat[PERIOD:], flat[:-PERIOD])
        is_short = len(flat) <= MAX_STORED_ELEMENTS
        with archive.open(member, "w") as file:
            np.save(file, flat if is_short and not is_periodic else flat[:PERIOD])
        return {"member": member, "shape": array.shape, "is_lossless": is_short or is_periodic}

    with mock.patch.object(backend.tensorflow, "_has_visible_gpu", return_value=True):
        case = build_case()
        inputs = [tf.constant(values) for values in case.inputs]
        compiled = tf.function(case.function, autograph=False, jit_compile=True)
        captured = compiled.get_concrete_function(*inputs).captured_inputs
        archive.writestr(name, compiled.experimental_get_compiler_ir(*inputs)(stage="stablehlo"))
    record: dict[str, Any] = {
        "inputs": [write_array(f"input {i}", x) for i, x in enumerate([*inputs, *captured])],
        "torch_inputs": [write_array(f"torch {i}", x) for i, x in enumerate(case.torch_inputs)],
    }
    if all(entry["is_lossless"] for entry in record["inputs"]):
        # Built again without the mock, so that it selects the CPU's algorithms.
        results = tf.function(build_case().function, autograph=False)(*inputs)
        expected = np.ravel(tf.nest.flatten(results)[-1])[: MAX_STORED_ELEMENTS // 4]
        record["expected"] = write_array("expected", expected)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="the zip file to write")
    parser.add_argument("kinds", nargs="*", default=list(CASES), help=", ".join(CASES))
    args = parser.parse_args()
    with zipfile.ZipFile(args.archive, "w", zipfile.ZIP_DEFLATED) as archive:
        records = {}
        for kind in args.kinds:
            build_case, sizes = CASES[kind]
            for size in sizes:
                name = f"{kind} {size}"
                records[name] = write_case(archive, name, functools.partial(build_case, size))
        archive.writestr("cases.json", json.dumps(records))


if __name__ == "__main__":
    main()
