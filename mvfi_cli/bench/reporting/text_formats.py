"""Formatting a benchmark result for a terminal, or as JSON, CSV or Markdown."""

import csv
import io
import json
import re
from typing import NamedTuple

from mvfi_cli.bench.reporting.results import BenchmarkResult, Row, Table, Value, is_paper_row
from mvfi_cli.common.reporting import escape_unprintable


class ColumnFormat(NamedTuple):
    """The last word of a column's header, and the format specification of its numbers."""

    header: str
    number_format: str


class FormattedTable(NamedTuple):
    """The visible columns of a `Table` as text."""

    headers: list[str]
    cell_rows: list[list[str]]


# Keyed by the last word of a column key.
COLUMN_FORMATS = {
    "psnr": ColumnFormat("PSNR", ".2f"),
    "ssim": ColumnFormat("SSIM", ".3f"),
    "ie": ColumnFormat("IE", ".2f"),
    "lpips": ColumnFormat("LPIPS", ".4f"),
    "vmaf": ColumnFormat("VMAF", ".2f"),
    "flicker": ColumnFormat("flicker", ".2f"),
    "epe": ColumnFormat("EPE", ".3f"),
    "f1": ColumnFormat("F1 %", ".2f"),
    "1px": ColumnFormat("<1px", ".2f"),
    "3px": ColumnFormat("<3px", ".2f"),
    "5px": ColumnFormat("<5px", ".2f"),
    "seconds": ColumnFormat("s", ".3f"),
    "share": ColumnFormat("%", ".0f"),
    "parameters": ColumnFormat("parameters", ","),
    "gmacs": ColumnFormat("GMAC", ".1f"),
    "mib": ColumnFormat("MiB", ".0f"),
}


def _collect_keys(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _format_header(key: str) -> str:
    *words, last_word = key.removeprefix("under_").split("_")
    column_format = COLUMN_FORMATS.get(last_word)
    return " ".join([*words, column_format.header if column_format else last_word])


def _format_cell(key: str, value: Value) -> str:
    if isinstance(value, str):
        return escape_unprintable(value)
    if column_format := COLUMN_FORMATS.get(key.rpartition("_")[2]):
        return format(value, column_format.number_format)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def format_table(table: Table) -> FormattedTable:
    """Return the headers and cells of `table`. A key that a row lacks gives an empty cell."""
    keys = [key for key in _collect_keys(table.rows) if key not in ("source", *table.hidden_columns)]
    cell_rows = [[_format_cell(key, row.get(key, "")) for key in keys] for row in table.rows]
    return FormattedTable([_format_header(key) for key in keys], cell_rows)


def _flatten_tables(result: BenchmarkResult) -> list[Row]:
    """Return the rows of all tables. If there are several tables, each row gets the title as its `table` field."""
    if len(result.tables) == 1:
        return result.tables[0].rows
    return [row | {"table": table.title} for table in result.tables for row in table.rows]


def format_json(result: BenchmarkResult) -> str:
    """Return one JSON object with `suite`, the fields of `result.metadata`, `rows` and `notes`."""
    return json.dumps(
        {"suite": result.suite, **result.metadata, "rows": _flatten_tables(result), "notes": result.notes}
    )


def _escape_formula(value: Value) -> Value:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return re.sub(r"^(?=[=+\-@])", "'", escape_unprintable(value)) if isinstance(value, str) else value


def format_csv(result: BenchmarkResult) -> str:
    """Return the rows of all tables as CSV under one header line."""
    rows = _flatten_tables(result)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _collect_keys(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    return buffer.getvalue().rstrip("\n")


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", escape_unprintable(text))


def format_markdown(result: BenchmarkResult) -> str:
    """Return the tables and `result.notes` as GitHub-flavored Markdown."""
    blocks = []
    for table in result.tables:
        headers, cell_rows = format_table(table)
        delimiters = ["---"] * len(headers)
        lines = [f"| {' | '.join(map(_escape_markdown, cells))} |" for cells in (headers, delimiters, *cell_rows)]
        blocks += [f"**{_escape_markdown(table.title)}**", "\n".join(lines)]
    return "\n\n".join([*blocks, *map(_escape_markdown, result.notes)])


def print_tables(result: BenchmarkResult) -> None:
    """Print the tables and `result.notes` to standard output. No text is interpreted as Rich markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    console = Console(markup=False, highlight=False, emoji=False)
    for table in result.tables:
        headers, cell_rows = format_table(table)
        rich_table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index, (header, *cells) in enumerate(zip(headers, *cell_rows, strict=True)):
            min_width = max(map(len, [*header.split(), *cells]))  # only headers may wrap
            rich_table.add_column(header, justify="right" if index else "left", min_width=min_width)
        for row, cells in zip(table.rows, cell_rows, strict=True):
            rich_table.add_row(*cells, style="dim" if is_paper_row(row) else None)
        console.print(escape_unprintable(table.title), style="bold")
        console.print(rich_table, crop=False)
    for text in result.notes:
        console.print(escape_unprintable(text))
