"""Programs that follow the docs of version 0.1 keep running."""

import re
from pathlib import Path

import pytest

EXAMPLES = dict(
    re.findall(
        r"^## (\w+)\n\n```python\n(.*?)```",
        (Path(__file__).parent / "version_0_1/examples.md").read_text("utf-8"),
        re.DOTALL | re.MULTILINE,
    )
)


def test_all_examples_are_collected():
    assert len(EXAMPLES) == 10


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "example"})
