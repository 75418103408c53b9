"""Rendering a benchmark result as one self-contained HTML page."""

import base64
import io
import warnings
from pathlib import Path

import cv2
import jinja2
import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.rcsetup import cycler

from mvfi_cli.bench.reporting.results import BenchmarkResult, Plot, is_paper_row
from mvfi_cli.bench.reporting.text_formats import format_table
from mvfi_cli.common.reporting import escape_unprintable

TEMPLATE_PATH = Path(__file__).with_name("report.html.jinja")
# From the Okabe-Ito palette, for readers with color vision deficiency.
LINE_COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"
PLOT_STYLE = {
    "axes.grid": True,
    "axes.prop_cycle": cycler(linestyle=["-", "--"]) * cycler(color=LINE_COLORS),
    "figure.figsize": (6.5, 3),
    "grid.color": "#dddddd",
    "legend.frameon": False,
    "svg.fonttype": "none",  # emit <text> elements instead of glyph outlines
    "svg.hashsalt": "mvfi",  # deterministic element IDs
    "text.parse_math": False,  # labels contain file names, in which "$" must not start math mode
}


def _render_svg(plot: Plot) -> str:
    """Return `plot` as an <svg> element. Matplotlib escapes its text."""
    series = {label: points for label, points in plot.series.items() if points}
    buffer = io.StringIO()
    # "default" overrides the user's matplotlibrc, which could pass labels to TeX.
    with matplotlib.style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        # The browser draws the text, so the coverage of Matplotlib's font is irrelevant.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = matplotlib.figure.Figure()
        axes = figure.add_subplot(xlabel=plot.x_label)
        lines = []
        for points in series.values():
            lines += axes.plot(*zip(*points, strict=True), marker="o" if len(points) == 1 else "")
        # Explicit handles keep the labels that start with "_", which an automatic legend omits.
        axes.legend(lines, [escape_unprintable(label) for label in series], loc="upper left", bbox_to_anchor=(1, 1))
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata=empty_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def _encode_data_url(image: np.ndarray) -> str:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


def render_html(result: BenchmarkResult) -> bytes:
    """Return `result` as UTF-8 HTML with inline plots and images. All text is escaped."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(TEMPLATE_PATH.read_text("utf-8")).render(
        result=result,
        format_table=format_table,
        is_paper_row=is_paper_row,
        render_svg=_render_svg,
        encode_data_url=_encode_data_url,
    )
    return page.encode(errors="backslashreplace")  # undecodable file names contain surrogates
