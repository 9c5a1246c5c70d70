"""Checks that the docs' examples run, their commands parse and their links resolve."""

import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest

from keras_wiener_applications import cli

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "examples/README.md", ROOT / "saved_models/README.md"]
TEXTS = {path: path.read_text("utf-8") for path in MANUAL_PAGES + OTHER_PAGES}
API_GENERATOR = runpy.run_path(str(ROOT / "scripts/generate_api_reference.py"))


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def list_anchors(page):
    """Return the anchors that GitHub derives from the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in MANUAL_PAGES if "```python" in TEXTS[page]], ids=get_page_id
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", TEXTS[page], re.DOTALL):
        exec(example, {"__name__": "example"})


def test_documented_commands_parse():
    manual = "\n".join(TEXTS[page] for page in MANUAL_PAGES).replace("\\\n", " ")
    commands = re.findall(r"^ *keras-wiener (.*)", manual, re.MULTILINE)
    assert len(commands) > 20
    parser = cli.build_parser()
    for command in commands:
        parser.parse_args(shlex.split(re.sub(r"\$\w+", "", command), comments=True))


@pytest.mark.parametrize("page", TEXTS, ids=get_page_id)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", TEXTS[page]):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in list_anchors(path)


def test_readme_links_every_page():
    linked_pages = re.findall(r"\]\((docs/[\w-]+\.md)", TEXTS[ROOT / "README.md"])
    assert set(linked_pages) == {get_page_id(page) for page in ROOT.glob("docs/*.md")}


def test_api_reference_is_up_to_date():
    is_up_to_date = API_GENERATOR["render_reference"]() == TEXTS[ROOT / "docs/api.md"]
    assert is_up_to_date, "docs/api.md differs from the docstrings; run `make docs`"


@pytest.mark.parametrize("package_name", API_GENERATOR["GUIDES"])
def test_api_reference_lists_every_public_name(package_name):
    section = TEXTS[ROOT / "docs/api.md"].split(f"## `{package_name}`")[1].split("\n## ")[0]
    linked_names = set(re.findall(r"\[`(\w+)`\]\(#", section))
    assert set(importlib.import_module(package_name).__all__) <= linked_names
