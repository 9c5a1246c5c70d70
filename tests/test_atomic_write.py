import stat

import pytest

from keras_wiener.atomic_write import write_atomically


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    return path


def test_content_is_replaced_when_the_block_ends(existing_path):
    with write_atomically(str(existing_path)) as temporary_path:
        temporary_path.write_text("new")
        assert existing_path.read_text() == "old"
    assert existing_path.read_text() == "new"
    assert list(existing_path.parent.iterdir()) == [existing_path]


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt])
def test_failure_keeps_the_old_content_and_no_temporary_file(existing_path, error_type):
    with pytest.raises(error_type), write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("incomplete")
        raise error_type
    assert existing_path.read_text() == "old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_permissions_are_kept(existing_path):
    existing_path.chmod(0o600)
    with write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("new")
    assert stat.S_IMODE(existing_path.stat().st_mode) == 0o600


@pytest.mark.parametrize("suffix", ["", ".keras", ".nii.gz", ".weights.h5"])
def test_temporary_path_is_a_hidden_sibling_with_the_same_suffix(tmp_path, suffix):
    with write_atomically(tmp_path / f"result{suffix}") as temporary_path:
        temporary_path.touch()
    assert temporary_path.parent == tmp_path
    assert temporary_path.name.startswith(".")
    assert "".join(temporary_path.suffixes) == suffix


def test_overlapping_writers_do_not_share_a_temporary_file(existing_path):
    with write_atomically(existing_path) as outer_path:
        outer_path.write_text("outer")
        with write_atomically(existing_path) as inner_path:
            inner_path.write_text("inner")
        assert existing_path.read_text() == "inner"
    assert existing_path.read_text() == "outer"
