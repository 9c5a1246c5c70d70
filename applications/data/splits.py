"""Divides a data set so that no subject and no copy of an image is on two sides."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from keras_wiener_applications.data import duplicates, subjects
from keras_wiener_applications.data.cache import ImageCache, ImageInfo
from keras_wiener_applications.errors import UserError

# A group that the source divides goes to the split of highest priority.
_PRIORITIES = {None: -1, "train": 0, "validation": 1, "test": 2}


@dataclasses.dataclass(frozen=True)
class Splits:
    """Indices into an `ImageCache`, and a sentence that says how images were grouped."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    description: str = ""

    def get_sizes(self) -> dict[str, int]:
        return {name: len(getattr(self, name)) for name in ("train", "validation", "test")}

    def get_evaluation_indices(self, name: str) -> np.ndarray:
        """Return the split that `--score-on` names."""
        if not len(getattr(self, name)):
            raise UserError(f"--score-on {name} needs a --{name} fraction above 0")
        return np.asarray(getattr(self, name))


def split_images(
    cache: ImageCache,
    validation_fraction: float,
    test_fraction: float,
    seed: int,
    *,
    named_splits: Mapping[str, str] | None = None,
    group_by_directory: bool | None = None,
    has_class_directories: bool = False,
) -> Splits:
    """Split whole groups at random, except where the source or the user assigns a split.

    Args:
        cache: The images.
        validation_fraction: Of the groups. Ignored where a validation split is assigned.
        test_fraction: Likewise.
        seed: Of the shuffle.
        named_splits: The split of each subject or subject directory that the user has named.
        group_by_directory: Whether a directory is one subject; by default decided by the layout.
        has_class_directories: Whether the first directory level holds classes, not subjects.
    """
    images, thumbnails = cache.images, duplicates.compute_thumbnails(cache)
    directories: list[str | None] = [None] * len(images)
    if group_by_directory is not False:
        directories = subjects.find_subject_directories(
            images,
            thumbnails,
            has_class_directories=has_class_directories,
            is_required=bool(group_by_directory),
        )
    clusters = duplicates.find_duplicate_clusters(cache, thumbnails)
    priorities = _get_priorities(images, directories, named_splits or {})

    # A copy is dropped first, so that it does not take its whole subject out of training.
    is_kept = ~_is_outranked(priorities, clusters)
    subject_links = np.hstack(
        [
            _find_equal_key_pairs(image.subject for image in images),
            _find_equal_key_pairs(
                name and (image.split, name)
                for name, image in zip(directories, images, strict=True)
            ),
        ]
    )
    copy_links = _find_equal_key_pairs(
        cluster if kept else None for cluster, kept in zip(clusters, is_kept, strict=True)
    )
    groups = duplicates.find_components(len(images), np.hstack([subject_links, copy_links]))
    is_kept &= ~_is_outranked(priorities, groups)

    members: dict[int, list[int]] = {}
    for index in np.flatnonzero(is_kept).tolist():
        members.setdefault(groups[index], []).append(index)
    parts: list[list[list[int]]] = [[], [], []]
    for indices in members.values():
        parts[max(priorities[indices].max(), 0)].append(indices)
    parts[0] = _shuffle_groups(
        parts[0], duplicates.find_components(len(images), subject_links), seed
    )
    free_count = len(parts[0])
    for priority, fraction in ((2, test_fraction), (1, validation_fraction)):
        if fraction and not parts[priority]:
            count = max(round(fraction * free_count), 1)
            parts[0], parts[priority] = parts[0][:-count], parts[0][-count:]

    description = _describe_groups(images, directories, clusters, len(members), is_kept)
    if not parts[0]:
        hint = "; pass --no-group-by-directory if directories are not subjects" * any(directories)
        raise UserError(
            f"{description} That is too few to set aside --validation and --test fractions and "
            f"still train{hint}"
        )
    train, validation, test = (np.array([i for g in part for i in g], int) for part in parts)
    return Splits(train, validation, test, description)


def _shuffle_groups(groups: list[list[int]], subject_ids: np.ndarray, seed: int) -> list[list[int]]:
    """Order groups by a shuffle of their subjects, so that joining two moves no other group."""
    shuffled = np.random.default_rng(seed).permutation(
        np.unique(subject_ids[[index for group in groups for index in group]])
    )
    positions = {subject: position for position, subject in enumerate(shuffled.tolist())}
    return sorted(groups, key=lambda group: positions[subject_ids[group[0]]])


def _get_priorities(
    images: Sequence[ImageInfo], directories: Sequence[str | None], named_splits: Mapping[str, str]
) -> np.ndarray:
    known_names = {name for name in (*directories, *(image.subject for image in images)) if name}
    if unknown_names := set(named_splits) - known_names:
        raise UserError(
            f"the data has no subject {min(unknown_names)!r}; its first subjects are "
            f"{sorted(known_names)[:10]}"
        )
    splits = (
        named_splits.get(image.subject or "") or named_splits.get(directory or "") or image.split
        for image, directory in zip(images, directories, strict=True)
    )
    return np.array([_PRIORITIES[split] for split in splits])


def _is_outranked(priorities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Whether each image is assigned to one split while its group has a member in a later one."""
    highest = np.full(groups.max() + 1, -1)
    np.maximum.at(highest, groups, priorities)
    return np.asarray((priorities >= 0) & (priorities < highest[groups]))


def _find_equal_key_pairs(keys: Iterable[Hashable]) -> np.ndarray:
    first_indices: dict[Hashable, int] = {}
    targets = [
        index if key is None else first_indices.setdefault(key, index)
        for index, key in enumerate(keys)
    ]
    return np.stack([np.arange(len(targets)), targets])


def _describe_groups(
    images: Sequence[ImageInfo],
    directories: Sequence[str | None],
    clusters: np.ndarray,
    group_count: int,
    is_kept: np.ndarray,
) -> str:
    criteria = sorted({image.subject_kind or "subject" for image in images if image.subject})
    criteria += ["directory"] * any(directories)
    if copy_count := len(clusters) - len(np.unique(clusters)):
        criteria.append(f"duplicate images ({copy_count} copies)")
    grouping = f"by {' and '.join(criteria)}" if criteria else "one per image"
    sentences = [f"The {len(images)} images were split in {group_count} groups, {grouping}."]
    if assigned := sorted({image.split for image in images if image.split} - {"train"}):
        sentences.append(f"The source assigns the images for {' and '.join(assigned)}.")
    if dropped_count := np.sum(~is_kept):
        sentences.append(
            f"{dropped_count} images were left out, since a held-out split has their subject or "
            "a copy of them."
        )
    return " ".join(sentences)
