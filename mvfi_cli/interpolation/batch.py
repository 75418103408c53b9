"""Planning all jobs of one command before any of them runs, so that no output collides with an input or an output."""

import os
from collections.abc import Sequence
from pathlib import Path

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.executors.workers import Workers
from mvfi_cli.interpolation.job import Job
from mvfi_cli.media.formats.paths import ImageSequence, list_images
from mvfi_cli.media.output.destination import Destination
from mvfi_models.errors import MvfiError, UsageError


def plan_batch(
    input_groups: Sequence[Sequence[str]],
    output: str | None,
    flow_output: str | None,
    options: Options,
    overwrite: bool,
    workers: Workers,
    model_name: str,
) -> list[Job | MvfiError]:
    """Return for each of `input_groups` its job, or the error that rejects it.

    If two jobs have the same output, the later one is rejected. An error that applies to all jobs is raised.
    """
    input_paths = [Path(name) for input_names in input_groups for name in input_names]
    in_batch = len(input_groups) > 1
    if in_batch:
        _check_output_directory("-o", output, input_paths)
        _check_output_directory("--flow", flow_output, input_paths)
    protected_paths = [Path(model_name), *(file for path in input_paths for file in _list_input_files(path))]
    reservations: list[tuple[Destination, str]] = []
    results: list[Job | MvfiError] = []
    for input_names in input_groups:
        try:
            job = Job(input_names, output, options, overwrite, protected_paths, flow_output, workers, in_batch)
            _check_collisions(job, reservations)
        except MvfiError as error:
            results.append(error)
            continue
        reservations += [(destination, input_names[0]) for destination in job.destinations]
        results.append(job)
    return results


def _check_output_directory(flag: str, name: str | None, input_paths: Sequence[Path]) -> None:
    if name is None:
        return
    directory = Path(name)
    if not (directory.is_dir() or name.endswith(("/", os.sep))):
        raise UsageError(f"with several inputs, {flag} must name a directory, got {name!r}")
    if directory.is_dir() and any(path.is_dir() and path.samefile(directory) for path in input_paths):
        raise MvfiError(f"{flag} {name} is also an input of this call; choose another directory")


def _list_input_files(path: Path) -> list[Path]:
    """Expand a directory or pattern. An input is protected even if its job is rejected."""
    try:
        if path.is_dir():
            return list_images(path)
        sequence = None if path.exists() else ImageSequence.parse_pattern(path)
        return sequence.list_files() if sequence else [path]
    except OSError:  # the job for this input reports it
        return []


def _check_collisions(job: Job, reservations: Sequence[tuple[Destination, str]]) -> None:
    """Raise MvfiError if `job` overlaps one of `reservations`: earlier destinations with the names of their inputs."""
    for destination in job.destinations:
        for reserved_destination, input_name in reservations:
            if destination.overlaps_with(reserved_destination):
                raise MvfiError(
                    f"{destination.name} is the output of both {input_name} and {job.plan.source.name}; "
                    "run the second one with another -o"
                )
