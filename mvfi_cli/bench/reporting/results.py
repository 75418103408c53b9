"""Data types of a benchmark result."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

Value = str | float
Row = dict[str, Value]
"""Values by column key. The keys are the field names of the JSON and CSV output."""
Point = tuple[float, float]

BYTES_PER_MIB = 1 << 20


class Table(NamedTuple):
    """Rows that are printed together. `hidden_columns` appear only in JSON and CSV."""

    title: str
    rows: list[Row]
    hidden_columns: tuple[str, ...] = ()


class Plot(NamedTuple):
    """A line chart. `series` maps each legend label to its (x, y) points."""

    title: str
    x_label: str
    series: dict[str, list[Point]]


class Figure(NamedTuple):
    """Images side by side. `images` maps each label to a uint8 RGB array (H, W, 3)."""

    caption: str
    images: dict[str, "np.ndarray"]


@dataclass
class BenchmarkResult:
    """The output of one suite. `metadata` holds additional top-level fields of the JSON output."""

    suite: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    metadata: dict[str, Value] = field(default_factory=dict)


def is_paper_row(row: Row) -> bool:
    """Return whether `row` holds values published in a paper instead of measured ones."""
    return row.get("source") == "paper"
