"""The table, the page and the figures of a run."""

import io

import numpy as np
import pytest
from PIL import Image

from keras_wiener_applications.evaluation import plots, report
from keras_wiener_applications.runs import directory
from keras_wiener_applications.runs.publishing import publish_run


@pytest.mark.parametrize("channel_count", [1, 2, 4, 7])
def test_channels_are_drawn_as_their_mean(channel_count):
    images = np.random.default_rng(0).random((1, 8, 8, channel_count))
    actual, expected = (
        np.asarray(Image.open(io.BytesIO(plots.plot_gallery({"a": x}, zoom=False))), float)
        for x in (images, np.repeat(images.mean(-1, keepdims=True), 3, -1))
    )
    np.testing.assert_allclose(actual, expected, atol=2)


def test_table_keeps_titles_as_text():
    results = [
        {"title": "007", "scores": {"psnr": 30.0}, "shift": [1, -0.5]},
        {"title": "a\x1b[2J\n", "scores": {"psnr": 5.0}},
    ]
    lines = report.format_table(results, ["b\udcff"]).splitlines()
    assert [line.split() for line in lines[1:]] == [
        ["007", "30.00", "+1.00,", "-0.50"],
        ["a?[2J?", "5.00"],
        ["b?"],
    ]


def test_notes_and_both_lpips_scores_are_published(tmp_path, capsys):
    results = {
        "a": {"title": "A", "scores": {"lpips": 0.5, "lpips_alex": 0.25}},
        "b": {"title": "B", "scores": {"lpips": 0.125}},
    }
    metrics = {"settings": {}, "notes": ["Range <4095>."], "results": results}
    with directory.open_run(tmp_path, {}, False) as run:
        publish_run(run, "test", "Title", "Summary.", metrics, {"Figure": b"png"})
    heading, first_row, _, note = capsys.readouterr().out.splitlines()
    assert heading.index("LPIPS, AlexNet") == first_row.index("0.2500")
    assert note == "Range <4095>."
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Range &lt;4095&gt;." in page
    assert '<td class="best">0.1250</td><td></td>' in page
