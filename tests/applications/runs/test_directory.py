"""Replacing a run: users' files survive, and a kill leaves one complete run."""

import contextlib
import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from keras_wiener_applications.errors import UserError
from keras_wiener_applications.runs import directory

OUTPUTS = {"old": ["dropped.npy", "figure.png"], "new": ["added.npy", "figure.png"]}
USER_FILES = ["notes.txt", "plots/figure.png", ".hidden"]
MUTATING_CALLS = ("mkdir", "rename", "replace", "link", "symlink", "unlink", "rmdir")


class Killed(BaseException):
    pass


def write_run(path, version, overwrite=True):
    with directory.open_run(path, {"version": version}, overwrite) as run:
        for name in OUTPUTS[version]:
            (run.results / name).write_text(version)
        run.publish_results({"version": version})


def get_expected_files(version):
    return dict.fromkeys([*OUTPUTS[version], "metrics.json"], version)


def read_versions(path):
    """Return the version of each output that a plain reader can open."""
    names = {*OUTPUTS["old"], *OUTPUTS["new"], "metrics.json"}
    texts = {name: (path / name).read_text() for name in names if (path / name).exists()}
    if "metrics.json" in texts:
        texts["metrics.json"] = json.loads(texts["metrics.json"])["version"]
    return texts


def create_old_run(path):
    write_run(path, "old")
    (path / "plots").mkdir()
    for name in USER_FILES:
        (path / name).write_text("user")


def assert_only_new_run(path):
    assert read_versions(path) == get_expected_files("new")
    expected = {*get_expected_files("new"), *USER_FILES, "plots"}
    assert {str(child.relative_to(path)) for child in path.rglob("*")} - {".lock"} == expected
    assert not any(child.is_symlink() for child in path.iterdir())
    assert all((path / name).read_text() == "user" for name in USER_FILES)


@contextlib.contextmanager
def simulate_kill(step):
    """Fail every change to the file system from number `step` on, so that no cleanup can run."""
    counter = itertools.count()

    def wrap_call(function):
        def call_or_fail(*args, **kwargs):
            if next(counter) >= step:
                raise Killed
            return function(*args, **kwargs)

        return call_or_fail

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in MUTATING_CALLS:
            patch.setattr(os, name, wrap_call(getattr(os, name)))
        patch.setattr(shutil, "copy2", wrap_call(shutil.copy2))
        patch.setattr(Path, "write_text", wrap_call(Path.write_text))
        yield


@pytest.mark.parametrize("unsupported", [(), ("link",), ("link", "symlink")])
def test_kill_at_every_step_never_mixes_runs(unsupported, tmp_path, monkeypatch):
    def raise_unsupported(*args, **kwargs):
        raise OSError(errno.EPERM, "Operation not permitted")

    for name in unsupported:
        monkeypatch.setattr(os, name, raise_unsupported)
    old_files, new_files = map(get_expected_files, ("old", "new"))
    states, is_finished = [], False
    while not is_finished:
        path = tmp_path / str(len(states))
        create_old_run(path)
        with simulate_kill(len(states)):
            write_run(path, "new")
            is_finished = True
        states.append(files := read_versions(path))
        if "symlink" in unsupported and "metrics.json" not in files:
            assert len(set(files.values())) <= 1
        else:
            assert files in (old_files, new_files)
        write_run(path, "new")
        assert_only_new_run(path)
    assert states.count(old_files) > 5
    assert states.count(new_files) > 1


def test_kill_during_recovery_never_mixes_runs(tmp_path):
    expected = [get_expected_files("old"), get_expected_files("new")]
    for first_step, second_step in itertools.product(range(12, 50, 3), range(2, 30, 4)):
        path = tmp_path / f"{first_step}-{second_step}"
        create_old_run(path)
        for step in (first_step, second_step):
            with simulate_kill(step):
                write_run(path, "new")
            assert read_versions(path) in expected
        write_run(path, "new")
        assert_only_new_run(path)


def test_user_file_created_after_kill_survives(tmp_path):
    for step in range(60):
        path = tmp_path / str(step)
        create_old_run(path)
        with simulate_kill(step):
            write_run(path, "new")
        for name in ("added.npy", "dropped.npy"):
            if not os.path.lexists(path / name):
                (path / name).write_text("user")
                with contextlib.suppress(UserError):
                    write_run(path, "new")
                assert (path / name).read_text() == "user"


def test_kill_while_discarding_work_leaves_no_stale_state(tmp_path):
    for step in range(15):
        path = tmp_path / str(step)
        with directory.open_run(path, {"version": "old"}, False) as run:
            run.load_or_compute("score", lambda: "old")
        with simulate_kill(step), directory.open_run(path, {"version": "new"}, True):
            pass
        with directory.open_run(path, {"version": "new"}, True) as run:
            assert run.load_or_compute("score", lambda: "new") == "new"


@pytest.mark.parametrize("kind", ["current", "symlink"])
def test_directory_keeps_its_identity(kind, tmp_path, monkeypatch):
    """The directory is never renamed, which a mount point would refuse."""
    target = tmp_path / "nested/run"
    create_old_run(target)
    inode = target.stat().st_ino
    (tmp_path / "link").symlink_to(target)
    monkeypatch.chdir(target if kind == "current" else tmp_path)
    write_run(Path("." if kind == "current" else "link"), "new")
    assert_only_new_run(target)
    assert target.stat().st_ino == inode
    assert (tmp_path / "link").is_symlink()


@pytest.mark.parametrize("create", [Path.touch, Path.mkdir, lambda path: path.symlink_to("absent")])
def test_late_conflict_keeps_finished_work(create, tmp_path):
    path = tmp_path / "run"
    create_old_run(path)
    with directory.open_run(path, {}, True, OUTPUTS["new"]) as run:
        for name in OUTPUTS["new"]:
            (run.results / name).write_text("new")
        create(path / "added.npy")
        with pytest.raises(UserError, match=r"added\.npy"):
            run.publish_results({"version": "new"})
    (path / "added.npy").rename(tmp_path / "moved")
    assert read_versions(path) == get_expected_files("old")
    with directory.open_run(path, {}, False) as run:
        run.publish_results({"version": "new"})
    assert_only_new_run(path)


def test_resume_removes_partial_files(tmp_path):
    with directory.open_run(tmp_path, {}, False) as run:
        (run.work / ".partial-a.json").touch()
        (run.results / ".partial-b.keras").touch()
    with directory.open_run(tmp_path, {}, False):
        assert not list(tmp_path.rglob(".partial-*"))


def test_work_without_plan_does_not_imply_overwrite(tmp_path):
    write_run(tmp_path, "old")
    (tmp_path / ".unfinished").mkdir()
    with pytest.raises(UserError, match="--overwrite"):
        write_run(tmp_path, "new", overwrite=False)
