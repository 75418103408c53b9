"""Printing the plan, the summary or the failure of an interpolation job."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from mvfi_cli.commands.console import EXIT_FAILURE, EXIT_USAGE, format_count, print_error
from mvfi_cli.common.reporting import escape_unprintable
from mvfi_models.errors import MvfiError, UsageError

if TYPE_CHECKING:
    from mvfi_cli.interpolation.dry_run import PlanSummary
    from mvfi_cli.interpolation.report import Report


def report_failure(input_name: str, error: MvfiError, as_json: bool) -> int:
    """Print `error` and return its exit status."""
    print_error(error)
    if as_json:
        typer.echo(json.dumps({"input": input_name, "error": str(error)}))
    return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE


def print_plan(plan: "PlanSummary", as_json: bool) -> None:
    """Print the result of `--dry-run` for one job."""
    typer.echo(json.dumps(asdict(plan)) if as_json else _format_plan(plan))


def _format_plan(plan: "PlanSummary") -> str:
    frame_count = "an unknown number" if plan.frames is None else plan.frames
    profile = plan.profile and f"profile {plan.profile}"
    cadence = f"{plan.cadence} of {plan.cadence_fps:.5g} fps" if plan.cadence else "none found"
    lines = [
        plan.input,
        f"  output:  {plan.output}",
        f"  frames:  {frame_count} at {plan.fps:.5g} fps, from {plan.input_fps:.5g} fps",
        f"  cadence: {cadence}",
        f"  encoder: {', '.join(filter(None, [plan.encoder, profile, plan.pix_fmt]))}",
        *(f"  note:    {note}" for note in plan.notes),
    ]
    return "\n".join(map(escape_unprintable, lines))


def format_summary(report: "Report") -> str:
    """Return the line that is printed when a job finishes."""
    outputs = f"{report.output} (flow in {report.flow})" if report.flow else report.output
    frame_origins = f"{report.interpolated_frames} new"
    if report.resumed_frames:
        frame_origins += f", {report.resumed_frames} from an earlier run"
    findings = [format_count(len(report.cuts), "cut")]
    if report.cadence:
        findings.append(f"{report.cadence} of {report.cadence_fps:.5g} fps")
    counts = {"repeat": report.repeats, "hold": report.holds, "drop": report.drops}
    findings += [format_count(count, noun) for noun, count in counts.items() if count]
    summary = (
        f"{outputs}: {format_count(report.frames, 'frame')} at {report.fps:.5g} fps ({frame_origins}), "
        f"{', '.join(findings)}, "
        f"{report.seconds:.1f} s on {report.device} with {report.model} and {report.encoder}"
    )
    if report.notes:
        summary += f"; see the {format_count(len(report.notes), 'note')} above"
    return escape_unprintable(summary)
