"""Time the neighbor search with each correlator, on shapes that may select the mixed-radix one.

The search has an absolute `prewhitening`, with which it correlates every reference.
"""

import argparse
import functools
from unittest import mock

import neighbors_speed
import numpy as np
from timing import time_side_by_side

import keras_wiener as kw
from keras_wiener.neighbors import correlation, mixed_radix

SIZES = (
    *("8000x16x16", "4000x28x28", "2000x40x40", "1500x32x32x3", "1000x64x64", "400x64x64x3"),
    *("400x100x100", "250x128x128", "16000x128", "6000x512", "800x4096"),
)
QUERY_COUNT = 16


@mock.patch.object(mixed_radix, "_MAX_COST", 400)  # The limit with AVX-512, on any processor.
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, help="such as 2000x40x40")
    print("| References | Mixed radix, ms per query | FFT, ms | Speed-up |")
    for size in parser.parse_args().sizes:
        references, queries = neighbors_speed.make_inputs(size, QUERY_COUNT)
        calls = {}
        for name, selector in (("mixed radix", mixed_radix.select_plan), ("FFT", lambda *_: None)):
            with mock.patch.object(correlation, "select_plan", side_effect=selector) as spy:
                classifier = kw.WienerNeighborsClassifier(prewhitening=1.0)
                classifier.fit(references, np.arange(len(references)) % 10)
            if not mixed_radix.select_plan(*spy.call_args.args):
                parser.error(f"size {size} does not select the mixed-radix correlator")
            calls[name] = functools.partial(classifier.kneighbors, queries)
        mixed_ms, fft_ms = (t / QUERY_COUNT for t in time_side_by_side(calls).values())
        print(f"| {size} | {mixed_ms:.2f} | {fft_ms:.2f} | {fft_ms / mixed_ms:.2f} |", flush=True)


if __name__ == "__main__":
    main()
