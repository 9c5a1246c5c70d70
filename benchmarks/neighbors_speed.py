"""Times the neighbor search against a tiled brute-force search in PyTorch, and measures its memory.

The time of the exact search depends on the data, so cases cover digits, photographs, and noise, on
which no reference can be pruned.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peak_memory
from timing import time_side_by_side

CASES = (
    *("digits:60000x40x40", "digits:6000x40x40"),
    *("photographs:10000x32x32", "photographs:4000x32x32x3"),
    *("photographs:1000x128x128", "photographs:10000x512"),
    *("noise:6000x40x40", "noise:4000x32x32x3", "noise:1000x128x128"),
    *("noise:250x256x256", "noise:10000x512"),
)
NEIGHBORS, PREWHITENING = 5, 100.0
_MIN_QUERY_COUNT, _MAX_QUERY_COUNT = 16, 256
_VALUES_PER_CALL = 4e8  # Reference values times queries, in one timed call.
_REFERENCE_DIGIT_COUNT = 1500  # Of scikit-learn's 1,797; the others are queries.

type Signals = tuple[np.ndarray, np.ndarray]
type Search = Callable[[np.ndarray], Any]


def make_inputs(size: str, query_count: int) -> Signals:
    """Return references and queries of uniform noise, for a `size` such as "6000x40x40"."""
    count, *shape = map(int, size.split("x"))
    rng = np.random.default_rng(0)
    return rng.random((count, *shape), np.float32), rng.random((query_count, *shape), np.float32)


def load_digits(count: int, query_count: int, mnist_path: Path | None) -> Signals:
    """Return 40 x 40 references, and queries with affine distortions."""
    from skimage import transform
    from sklearn import datasets

    from keras_wiener_applications.data.datasets import affnist

    def pad_digits(digits: np.ndarray, digit_count: int) -> np.ndarray:
        margin = (affnist.FRAME_SIZE - digits.shape[1]) // 2
        repeated = digits[np.arange(digit_count) % len(digits)].astype(np.float32)
        return np.pad(repeated, [(0, 0), (margin, margin), (margin, margin)])[..., None]

    if mnist_path:
        with np.load(mnist_path) as mnist:
            references, queries = pad_digits(mnist["x_train"], count), mnist["x_test"]
    else:
        digits = np.array([transform.resize(x, (20, 20)) for x in datasets.load_digits().images])
        known, queries = np.split(digits, [_REFERENCE_DIGIT_COUNT])
        references = affnist.distort_images(pad_digits(known, count), seed=1)
    return references[..., 0], affnist.distort_images(pad_digits(queries, query_count), seed=0)[
        ..., 0
    ]


def crop_photographs(count: int, query_count: int, shape: list[int]) -> Signals:
    """Return crops, with queries from other photographs. A 1-D signal is part of a pixel row."""
    from skimage import data

    rng = np.random.default_rng(0)
    size = shape[:2] if len(shape) > 1 else [1, *shape]

    def sample_crops(photographs: list[np.ndarray], crop_count: int) -> np.ndarray:
        images = [
            x if len(shape) == 3 else x.mean(-1) for x in photographs if x.shape[1] >= size[1]
        ]
        crops = np.empty((crop_count, *shape), np.float32)
        for index in range(crop_count):
            image = images[index % len(images)]
            top, left = rng.integers(np.array(image.shape[:2]) - size + 1)
            crops[index] = image[top : top + size[0], left : left + size[1]].reshape(shape)
        return crops

    known = [data.astronaut(), data.coffee(), data.rocket(), data.immunohistochemistry()]
    unknown = [data.chelsea(), data.stereo_motorcycle()[0]]
    return sample_crops(known, count), sample_crops(unknown, query_count)


def load_case(case: str, query_count: int, mnist_path: Path | None) -> Signals:
    source, size = case.split(":")
    count, *shape = map(int, size.split("x"))
    loaders: dict[str, Callable[[], Signals]] = {
        "digits": lambda: load_digits(count, query_count, mnist_path),
        "photographs": lambda: crop_photographs(count, query_count, shape),
        "noise": lambda: make_inputs(size, query_count),
    }
    return loaders[source]()


def build_search(references: np.ndarray, search: str) -> Search:
    import keras_wiener as kw

    classifier = kw.WienerNeighborsClassifier(
        NEIGHBORS, search=search, relative_prewhitening=PREWHITENING
    )
    return classifier.fit(references, np.arange(len(references)) % 10).kneighbors


def build_peer(references: np.ndarray, powers: tuple[int, ...] = (16, 17, 18, 19, 20)) -> Search:
    """Return a brute-force search in PyTorch, with the fastest tile of 2**power elements."""
    import torch

    sizes = references.shape[1:3]
    axes = tuple(range(-len(sizes), 0))

    def whiten_signals(signals: np.ndarray) -> Any:
        planes = torch.as_tensor(signals).reshape(len(signals), *sizes, -1).movedim(-1, 1)
        planes = planes - planes.mean(axes, keepdim=True)
        normalized = torch.nn.functional.normalize(planes.flatten(1)).reshape(planes.shape)
        spectra = torch.fft.rfftn(normalized, dim=axes)
        spectra /= (spectra.abs().square().sum(1, keepdim=True) + PREWHITENING).sqrt()
        norms = torch.fft.irfftn(spectra, sizes, axes).flatten(1).norm(dim=1).clamp(min=1e-12)
        return (spectra / norms.reshape(-1, *[1] * (len(sizes) + 1))).squeeze(1).contiguous()

    batches = [whiten_signals(references[i : i + 500]) for i in range(0, len(references), 500)]
    all_spectra = torch.cat(batches).conj().resolve_conj()

    def find_nearest(queries: np.ndarray, tile_size: int, stored: Any = all_spectra) -> Any:
        spectra, columns = whiten_signals(queries), []
        for tile in stored.split(tile_size):
            products = (tile * spectrum for spectrum in spectra)
            summed = (p.sum(1) if references.ndim == 4 else p for p in products)
            columns.append(
                torch.stack([torch.fft.irfftn(p, sizes, axes).amax(axes) for p in summed])
            )
        best = torch.cat(columns, 1).topk(NEIGHBORS)
        return 1 - best.values.cpu().numpy(), best.indices.cpu().numpy()

    tile_sizes = [max(2**power // references[0].size, 1) for power in powers]
    sample = all_spectra[: 2 * tile_sizes[-1]]
    trials = {
        str(t): functools.partial(find_nearest, references[:8], t, sample) for t in tile_sizes
    }
    times = time_side_by_side(trials, rounds=3, seconds=0.02)
    return functools.partial(find_nearest, tile_size=int(min(times, key=times.__getitem__)))


def time_case(case: str, mnist_path: Path | None) -> None:
    references, queries = load_case(case, _MAX_QUERY_COUNT, mnist_path)
    queries = queries[: max(int(_VALUES_PER_CALL // references.size), _MIN_QUERY_COUNT)]
    torch_search, shortlist = build_peer(references), build_search(references, "shortlist")
    start = time.perf_counter()
    exact = build_search(references, "exact")
    fit_seconds = time.perf_counter() - start

    distances = exact(queries)[0]
    np.testing.assert_allclose(distances, torch_search(queries)[0], atol=1e-5)
    recall = np.mean(shortlist(queries)[0] <= distances[:, -1:] + 1e-5)
    calls = {
        "torch": (torch_search, queries),
        "exact": (exact, queries),
        "single": (exact, queries[:1]),
        "shortlist": (shortlist, queries),
    }
    times = time_side_by_side(
        {name: functools.partial(*call) for name, call in calls.items()}, rounds=3
    )
    ms = {name: times[name] / len(batch) for name, (_, batch) in calls.items()}
    print(
        f"| {case} | {ms['torch']:.1f} | {ms['exact']:.1f} | {ms['torch'] / ms['exact']:.2f} "
        f"| {ms['single']:.1f} | {ms['shortlist']:.1f} | {recall:.0%} | {fit_seconds:.1f} |",
        flush=True,
    )


def measure_peak_memory(query_count: int, mnist_path: Path | None) -> float:
    """Return the peak of fitting and searching in MB, above the loaded libraries and inputs."""
    references, queries = load_case(CASES[0], query_count, mnist_path)
    build_search(references[:NEIGHBORS], "exact")
    peak_memory.reset_peak()
    baseline, start = peak_memory.read_memory_megabytes("VmRSS"), time.perf_counter()
    build_search(references, "exact")(queries)
    print(f"{CASES[0]}, fit and {query_count} queries: {time.perf_counter() - start:.0f} s")
    return peak_memory.read_memory_megabytes("VmHWM") - baseline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="SOURCE:REFERENCESxSHAPE")
    parser.add_argument(
        "--mnist",
        type=Path,
        help="an .npz with x_train and x_test (default: distorted copies of scikit-learn's digits)",
    )
    args = parser.parse_args()
    print("Times are in ms per query.")
    print("| References | PyTorch | Exact | Speed-up | One query | Shortlist | Recall | Fit, s |")
    for case in args.cases:
        time_case(case, args.mnist)
    if args.cases == CASES:
        for query_count in (200, 2000):
            peak = peak_memory.run_in_new_process(measure_peak_memory, query_count, args.mnist)
            print(f"Peak memory: {peak:.0f} MB")


if __name__ == "__main__":
    main()
