import numpy as np
import pytest

from keras_wiener.batching import compute_batch_size, split_batches


@pytest.mark.parametrize(
    ("sample_shape", "expected"), [((), 100), ((10,), 10), ((3, 11), 3), ((101,), 1), ((0, 4), 100)]
)
def test_batch_size_is_the_largest_within_max_elements(sample_shape, expected):
    assert compute_batch_size(sample_shape, max_elements=100) == expected


@pytest.mark.parametrize(
    ("batch_size", "expected_lengths"), [(1, [1] * 7), (3, [3, 3, 1]), (7, [7]), (8, [7])]
)
def test_batches_are_views_that_cover_the_array_in_order(batch_size, expected_lengths):
    array = np.arange(14).reshape(7, 2)
    batches = split_batches(array, batch_size)
    assert [len(batch) for batch in batches] == expected_lengths
    assert all(np.shares_memory(batch, array) for batch in batches)
    np.testing.assert_array_equal(np.concatenate(batches), array)


def test_default_batches_hold_about_a_million_elements():
    array = np.broadcast_to(0, (9, 512, 512))
    assert [len(batch) for batch in split_batches(array)] == [4, 4, 1]


def test_empty_array_has_no_batches():
    assert split_batches(np.zeros((0, 3))) == []
