import dataclasses

import numpy as np
import pytest

from keras_wiener_applications.data.sources import read_source
from keras_wiener_applications.data.writers import write_file


@pytest.fixture
def read_records():
    """Return a function that lists the records of a source."""
    return lambda source, **options: list(read_source(str(source), **options))


@pytest.fixture
def read_pixels(read_records):
    """Return a function that stacks the pixels of a source."""
    return lambda source, **options: np.stack([r.pixels for r in read_records(source, **options)])


@pytest.fixture
def rewrite_file(tmp_path_factory):
    """Return a function that streams a file through `transform`, and returns the output path."""

    def rewrite_pixels(source, transform=np.copy, **options):
        records = read_source(str(source), **options)
        replaced = (dataclasses.replace(r, pixels=transform(r.pixels)) for r in records)
        return write_file(tmp_path_factory.mktemp("output"), replaced)

    return rewrite_pixels


@pytest.fixture
def assert_round_trip(read_records, rewrite_file):
    """Return a function that checks that a rewritten file reads the same, and returns its path."""

    def assert_equal_records(source, **options):
        output = rewrite_file(source, **options)
        pairs = zip(read_records(output), read_records(source, **options), strict=True)
        for actual, expected in pairs:
            assert actual.file.format == expected.file.format
            for field in ("name", "dtype", "nominal_range", "spacing", "label"):
                assert getattr(actual, field) == getattr(expected, field), field
            for field in ("pixels", "alpha", "valid_mask"):
                np.testing.assert_array_equal(
                    getattr(actual, field), getattr(expected, field), strict=True
                )
        return output

    return assert_equal_records


@pytest.fixture
def draw_samples():
    """Return a seeded function that draws an array over the range of a data type."""
    rng = np.random.default_rng(0)

    def draw_array(shape, dtype="uint8"):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return rng.normal(0, 1000, shape).astype(dtype)
        if dtype.kind == "b":
            return rng.random(shape) < 0.5
        # float64 holds integers of up to 53 bits.
        low, high = max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
        samples = rng.integers(low, high, shape, endpoint=True)
        samples.flat[:2] = low, high
        return samples.astype(dtype)

    return draw_array
