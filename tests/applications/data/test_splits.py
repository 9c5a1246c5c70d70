import io

import numpy as np
import pytest
from PIL import Image
from skimage import data

from keras_wiener_applications.data.datasets.photographs import read_photographs
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.data.splits import split_images
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.loading import cache_squares

NOISE = np.random.default_rng(0).integers(256, size=(100, 16, 16))


def split_records(images, seed=0, *, options=None, **columns):
    """Each of `columns` maps an image's index to one field of its record."""
    records = (
        ImageRecord(
            pixels=image,
            nominal_range=(0, 255),
            **{"name": str(index)} | {key: get(index) for key, get in columns.items()},
        )
        for index, image in enumerate(images)
    )
    return split_images(cache_squares(records, 32), 0.1, 0.2, seed, **options or {})


def list_parts(splits):
    return [splits.train, splits.validation, splits.test]


def count_groups(splits, group_of_index):
    return [len(set(group_of_index(part).tolist())) for part in list_parts(splits)]


@pytest.mark.parametrize("seed", range(3))
def test_splits_are_seeded_complete_and_by_subject(seed):
    first, same, other = (
        split_records(NOISE, value, subject=lambda i: str(i % 20)) for value in (seed, seed, 9)
    )
    assert count_groups(first, lambda indices: indices % 20) == [14, 2, 4]
    assert sorted(np.concatenate(list_parts(first))) == list(range(100))
    assert list(first.test) == list(same.test) != list(other.test)


def test_an_assigned_test_image_takes_its_whole_subject():
    splits = split_records(NOISE[:20], subject=lambda i: str(i % 10), split={13: "test"}.get)
    assert list(splits.test) == [3, 13]


def test_assigned_splits_are_kept_and_a_leaking_training_copy_is_dropped():
    images = [*NOISE[:19], NOISE[2]]
    splits = split_records(images, split=lambda i: "train" if i < 15 else "test")
    assert sorted(splits.test) == [15, 16, 17, 18, 19]
    assert sorted([*splits.train, *splits.validation]) == [0, 1, *range(3, 15)]
    assert "1 images were left out" in splits.description


def test_one_subject_cannot_be_split():
    with pytest.raises(UserError, match="30 images were split in 1 groups"):
        split_records(NOISE[:30], subject=lambda _: "only")


def test_exact_recompressed_and_resized_copies_stay_together():
    def compress_as_jpeg(image):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=85)
        return np.asarray(Image.open(file))

    tiles = data.camera()[96:416, 128:384].reshape(5, 64, 4, 64).swapaxes(1, 2).reshape(-1, 64, 64)
    tiles = [tile for tile in tiles if tile.std() > 20][:10]
    enlarged = [np.asarray(Image.fromarray(tile).resize((100, 100))) for tile in tiles]
    splits = split_records([*tiles, *tiles, *map(compress_as_jpeg, tiles), *enlarged])
    assert count_groups(splits, lambda indices: indices % 10) == [7, 1, 2]
    assert "30 copies" in splits.description


def test_blank_slices_and_look_alikes_do_not_merge_subjects():
    parts = np.tile(data.camera()[::16, ::16], (40, 1, 1))
    parts[np.arange(40), np.arange(40) % 32, np.arange(40) // 32] += 9
    parts[::4] = 0
    splits = split_records(parts, subject=lambda i: str(i // 4))
    assert count_groups(splits, lambda indices: indices // 4) == [7, 1, 2]


@pytest.mark.parametrize(
    ("pattern", "has_class_directories"),
    [
        ("p{subject}/{index}", False),
        ("scans/p{subject}/series{parity}/{index}", False),
        ("train/class{parity}/p{subject}/{index}", True),
    ],
)
def test_a_patient_directory_stays_together(pattern, has_class_directories):
    splits = split_records(
        NOISE,
        name=lambda i: pattern.format(subject=i // 10, parity=i % 2, index=i),
        options={"has_class_directories": has_class_directories},
    )
    assert count_groups(splits, lambda indices: indices // 10) == [7, 1, 2]
    assert "by directory" in splits.description


def test_two_directories_are_subjects_only_if_they_hold_slice_series():
    def get_name(index):
        return f"{index // 10}/{index}"

    assert split_records(NOISE[:20], name=get_name).get_sizes()["test"] == 4
    series = 0.8 * NOISE[:2].repeat(10, axis=0) + 0.2 * NOISE[2:22]
    with pytest.raises(UserError, match="--no-group-by-directory"):
        split_records(series, name=get_name)
    splits = split_records(series, name=get_name, options={"group_by_directory": False})
    assert splits.get_sizes()["test"] == 4


def test_a_directory_can_be_named_as_a_test_subject():
    options = {"named_splits": {"p3": "test"}}
    splits = split_records(NOISE, name=lambda i: f"p{i // 10}/{i}", options=options)
    assert list(splits.test) == list(range(30, 40))


def test_built_in_patches_are_split_by_photograph():
    cache = cache_squares(read_photographs(32), 32)
    splits = split_images(cache, 0.1, 0.2, 0)
    assert count_groups(splits, np.array(cache.labels).__getitem__) == [6, 2, 2]
