"""Check and time the programs from `gpu_programs.py` beside PyTorch. Needs JAX, not TensorFlow."""

import argparse
import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves GPU memory for PyTorch.

import jax
import jax.extend
import neighbors_speed
import numpy as np
import torch
import torch_diffusion
import torch_loss
from timing import time_side_by_side

jax.config.update("jax_enable_x64", True)


def build_torch_equation10(references: np.ndarray, chains: np.ndarray) -> Callable[[], Any]:
    return torch_diffusion.build_peer(references, chains, len(references))


def build_torch_search(references: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    search = neighbors_speed.build_peer(
        references, (20, 23, 26)
    )  # Tiles of 2**20 to 2**26 elements.
    return lambda: search(queries)


TORCH_BUILDERS: dict[str, Callable[..., Callable[[], Any]]] = {
    "loss": torch_loss.build_value_and_gradient,
    "equation10": build_torch_equation10,
    "search": build_torch_search,
    "shortlist": build_torch_search,
}


def measure_case(archive: zipfile.ZipFile, name: str, record: dict[str, Any]) -> str:
    """Return the table row of one case: its relative error and its times."""

    def read_array(entry: dict[str, Any]) -> np.ndarray:
        with archive.open(entry["member"]) as file:
            return np.resize(np.load(file), entry["shape"])

    backend = jax.extend.backend.get_backend()
    program = backend.compile_and_load(archive.read(name).decode(), backend.devices()[:1])
    inputs = [jax.device_put(read_array(entry)) for entry in record["inputs"]]
    error = "-"
    if "expected" in record:
        expected = read_array(record["expected"])
        actual = np.ravel(program.execute(inputs)[-1])[: len(expected)]
        error = f"{np.linalg.norm(actual - expected) / np.linalg.norm(expected):.0e}"
    # Each call copies its first result to the host, which waits for the GPU to finish.
    calls = {"xla": lambda: np.asarray(program.execute(inputs)[0])}
    if record["torch_inputs"]:
        calls["torch"] = TORCH_BUILDERS[name.split()[0]](*map(read_array, record["torch_inputs"]))
    xla_ms, *torch_ms = time_side_by_side(calls, rounds=3, seconds=0.1).values()
    comparison = f"{torch_ms[0]:.2f} | {torch_ms[0] / xla_ms:.2f}" if torch_ms else "- | -"
    return f"| {name} | {error} | {xla_ms:.2f} | {comparison} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="the zip file from gpu_programs.py")
    archive_path = parser.parse_args().archive
    device = jax.devices()[0]
    if device.platform == "gpu":
        torch.set_default_device("cuda")
    print(f"{device.device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    print("| Case | Error against the CPU | keras_wiener, ms | PyTorch, ms | Speed-up |")
    with zipfile.ZipFile(archive_path) as archive:
        for name, record in json.loads(archive.read("cases.json")).items():
            print(measure_case(archive, name, record), flush=True)


if __name__ == "__main__":
    main()
