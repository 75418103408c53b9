import html
import re

import matplotlib
import numpy as np
import pytest

from mvfi_cli.bench.reporting.html_report import render_html
from mvfi_cli.bench.reporting.results import BenchmarkResult, Figure, Plot, Table


def render_page(label):
    """Return a report that contains `label` in every text field."""
    result = BenchmarkResult(
        "clips",
        [Table(label, [{"model": label, "psnr": 30.0}])],
        notes=[label],
        plots=[Plot(label, "Steps", {label: [(1, 30.0)], "empty": []}), Plot("Empty plot", "Steps", {"empty": []})],
        figures=[Figure(label, {label: np.zeros((4, 4, 3), np.uint8)})],
    )
    return render_html(result).decode()


def extract_text_nodes(page):
    return [html.unescape(text) for text in re.findall(r">([^<>]+)<", page)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", ["<b>&amp;</svg>", r"a$x^2$ $\bad{$ \$", "_first", "{{ 1 + 1 }}", "動画"])
def test_report_preserves_user_text_literally(label):
    assert extract_text_nodes(render_page(label)).count(label) == 7


def test_report_escapes_undecodable_file_name():
    assert extract_text_nodes(render_page("a\udcff.mp4")).count(r"a\udcff.mp4") == 7


def test_report_is_self_contained_and_omits_empty_series():
    page = render_page("fast")
    assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:(?:src|href)="|url\()([^")]*)', page))
    assert page.count("<svg") == 1
    assert "empty" not in page.lower()


def test_report_ignores_user_matplotlib_settings():
    expected = render_page("fast")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert render_page("fast") == expected
