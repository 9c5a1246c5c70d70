"""The names by which directories and data sets denote a split."""

_SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def get_split(name: str) -> str | None:
    """Return `"train"`, `"validation"` or `"test"` if `name` denotes that split, in any case."""
    return _SPLIT_BY_NAME.get(name.lower())
