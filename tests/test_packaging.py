import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORIES = {"keras_wiener": "keras_wiener", "keras_wiener_applications": "applications"}


def test_wheel_holds_every_module_and_data_file(tmp_path):
    # A copy keeps stale build outputs out of the wheel, and new ones out of the checkout.
    source = tmp_path / "source"
    expected_names = set()
    for package, name in PACKAGE_DIRECTORIES.items():
        ignore = shutil.ignore_patterns("__pycache__", ".*")
        directory = shutil.copytree(ROOT / name, source / name, ignore=ignore)
        files = (path for path in directory.rglob("*") if path.is_file())
        expected_names |= {f"{package}/{path.relative_to(directory).as_posix()}" for path in files}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*command, source], check=True)

    (wheel_path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected_names
    assert {f"{package}/py.typed" for package in PACKAGE_DIRECTORIES} <= expected_names
