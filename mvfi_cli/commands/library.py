"""Running `mvfi interpolate` on directories of videos, with one progress bar and a closing table."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import typer

from mvfi_cli.commands.console import format_count, show_progress
from mvfi_cli.commands.job_results import print_plan, report_failure
from mvfi_cli.common.reporting import ProgressCallback, escape_unprintable
from mvfi_cli.interpolation.dry_run import summarize_plan
from mvfi_cli.interpolation.library.planner import LibraryPlanner, Skip
from mvfi_cli.interpolation.library.scan import LibraryEntry
from mvfi_cli.interpolation.model import Model
from mvfi_models.errors import MvfiError

logger = logging.getLogger(__name__)


class _Row(NamedTuple):
    result: str
    frames: str
    seconds: str
    input: str
    detail: str


_HEADER = _Row("Result", "Frames", "Seconds", "Input", "Output or reason")


class _OverallProgress:
    """Sums the progress of consecutive jobs. Resumed frames are left out, so that they do not count as throughput."""

    def __init__(self, on_progress: ProgressCallback, estimated_total: int) -> None:
        self._on_progress = on_progress
        self._later_count = estimated_total
        self._earlier_count = 0
        self._resumed_count: int | None = None
        self._rendered_count = 0

    def start_job(self, estimated_count: int) -> None:
        self._later_count -= estimated_count
        self._earlier_count += self._rendered_count
        self._resumed_count = None
        self._rendered_count = 0

    def update_job(self, completed: int, total: int | None) -> None:
        if self._resumed_count is None:
            self._resumed_count = completed
        self._rendered_count = completed - self._resumed_count
        completed_count = self._earlier_count + self._rendered_count
        self._on_progress(completed_count, completed_count + max(0, (total or 0) - completed) + self._later_count)


class LibraryRun:
    """One run over `entries`. A failure of one video does not stop the others."""

    def __init__(self, entries: Sequence[LibraryEntry], planner: LibraryPlanner, quiet: bool, as_json: bool) -> None:
        self._entries = entries
        self._planner = planner
        self._quiet = quiet
        self._as_json = as_json
        self._rows: dict[LibraryEntry, _Row] = {}
        self._exit_status = 0

    def convert_videos(self, get_model: Callable[[], Model]) -> int:
        """Run the pending jobs and return the exit status. `get_model` is not called if there are none."""
        frame_counts = self._classify_entries()
        if frame_counts:
            with show_progress(format_count(len(frame_counts), "video"), quiet=self._quiet) as on_progress:
                progress = _OverallProgress(on_progress, sum(frame_counts.values()))
                for entry, frame_count in frame_counts.items():
                    progress.start_job(frame_count)
                    self._convert_entry(entry, get_model, progress.update_job)
        self._print_table()
        return self._exit_status

    def print_plans(self) -> int:
        """Print the plan of each pending job and return the exit status."""
        for entry in self._classify_entries():
            try:
                plan = summarize_plan(self._planner.plan_job(entry).plan)
            except MvfiError as error:
                self._record_failure(entry, error)
                continue
            print_plan(plan, self._as_json)
            self._rows[entry] = _Row("planned", str(plan.frames), "", plan.input, plan.output)
        self._print_table()
        return self._exit_status

    def _classify_entries(self) -> dict[LibraryEntry, int]:
        """Record the skipped entries, and return the estimated frame count of each other one."""
        frame_counts = {}
        for entry in self._entries:
            try:
                state = self._planner.classify_entry(entry)
            except MvfiError as error:
                self._record_failure(entry, error)
                continue
            if isinstance(state, Skip):
                self._record_skip(entry, state)
            else:
                frame_counts[entry] = state.estimated_frame_count
        return frame_counts

    def _convert_entry(
        self, entry: LibraryEntry, get_model: Callable[[], Model], on_progress: ProgressCallback
    ) -> None:
        try:
            job = self._planner.plan_job(entry)
        except MvfiError as error:
            self._record_failure(entry, error)
            return
        model = job.adapt_model(get_model())  # outside `try`, because an invalid model fails every job
        try:
            report = job.run(model, on_progress, partial(logger.warning, "%s: note: %s", entry.path))
        except MvfiError as error:
            self._record_failure(entry, error)
            return
        if self._as_json:
            typer.echo(json.dumps(asdict(report)))
        result = "resumed" if report.resumed_frames else "converted"
        detail = f"{report.output} ({format_count(len(report.notes), 'note')})" if report.notes else report.output
        self._rows[entry] = _Row(result, str(report.frames), f"{report.seconds:.1f}", report.input, detail)

    def _record_skip(self, entry: LibraryEntry, skip: Skip) -> None:
        output = skip.output and str(skip.output)
        if self._as_json:
            typer.echo(json.dumps({"input": str(entry.path), "output": output, "skipped": skip.reason}))
        detail = f"{output} ({skip.reason})" if output else skip.reason
        self._rows[entry] = _Row("skipped", "", "", str(entry.path), detail)

    def _record_failure(self, entry: LibraryEntry, error: MvfiError) -> None:
        self._exit_status = max(self._exit_status, report_failure(str(entry.path), error, self._as_json))
        self._rows[entry] = _Row("failed", "", "", str(entry.path), str(error))

    def _print_table(self) -> None:
        if self._quiet or self._as_json:
            return
        rows = [_Row(*map(escape_unprintable, self._rows[entry])) for entry in self._entries]
        input_width = max(len(row.input) for row in (_HEADER, *rows))
        for row in (_HEADER, *rows):
            typer.echo(f"{row.result:9} {row.frames:>8} {row.seconds:>8}  {row.input:{input_width}}  {row.detail}")
        counts = Counter(row.result for row in rows)
        typer.echo(", ".join(f"{count} {result}" for result, count in sorted(counts.items())))
