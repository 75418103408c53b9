"""Deciding which videos of a library need a job, and planning each job just before it runs.

Planning reads a whole file, so a rerun decides from names and headers alone. No state is stored: an output gets its
name only when it is complete.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.executors.workers import Workers
from mvfi_cli.interpolation.job import Job
from mvfi_cli.interpolation.library.scan import LibraryEntry
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.frames.libav import open_input, to_fraction
from mvfi_cli.media.output.destination import resolve_links
from mvfi_cli.media.output.naming import list_default_names
from mvfi_models.errors import MvfiError

_RATE_TOLERANCE = Fraction(1, 100)  # 59.94 counts as 60, as does a phone's 59.7
_RATE_PROBE_SECONDS = Fraction(60)


@dataclass(frozen=True)
class Skip:
    """A video that needs no job."""

    reason: str
    output: Path | None = None


@dataclass(frozen=True)
class Pending:
    """A video that needs a job."""

    estimated_frame_count: int


@dataclass(frozen=True)
class _Header:
    frame_rate: Fraction | None
    duration_seconds: Fraction


class LibraryPlanner:
    """Plans the jobs of `entries`. No output replaces an input, `model_name`, or the output of another entry."""

    def __init__(
        self, entries: Sequence[LibraryEntry], options: Options, overwrite: bool, workers: Workers, model_name: str
    ) -> None:
        self._options = options
        self._overwrite = overwrite
        self._workers = workers
        self._protected_paths = [Path(model_name), *(entry.path for entry in entries if not entry.is_mvfi_output)]
        self._inputs_by_output: dict[Path, Path] = {}

    def classify_entry(self, entry: LibraryEntry) -> Skip | Pending:
        """Return whether `entry` needs a job. Raise MvfiError if it is unreadable or its output is another's."""
        if entry.error:
            raise MvfiError(entry.error)
        if entry.skip_reason:
            return Skip(entry.skip_reason)
        output = None if self._overwrite else _find_finished_output(entry)
        if output:
            self._reserve_output(output, entry)
            with suppress(OSError):
                if entry.path.stat().st_mtime > output.stat().st_mtime:
                    return Skip("finished, but the input is newer", output)
            return Skip("finished", output)
        header = _read_header(entry.path)
        if header is None:
            return Pending(0)  # its job names the problem
        if frame_rate := self._find_sufficient_rate(entry.path, header):
            return Skip(f"already at {float(frame_rate):.5g} fps")
        return Pending(self._estimate_frame_count(header))

    def plan_job(self, entry: LibraryEntry) -> Job:
        """Return the job of a pending `entry`, or raise MvfiError."""
        output = f"{entry.output_directory}{os.sep}"
        options = replace(self._options, label=entry.label)
        job = Job([str(entry.path)], output, options, self._overwrite, self._protected_paths, None, self._workers, True)
        self._reserve_output(job.plan.destination.path, entry)
        return job

    def _reserve_output(self, output: Path, entry: LibraryEntry) -> None:
        resolved_output = resolve_links(output)
        if other_input := self._inputs_by_output.get(resolved_output):
            raise MvfiError(f"{output} is the output of both {other_input} and {entry.path}; rename one of them")
        self._inputs_by_output[resolved_output] = entry.path
        self._protected_paths.append(output)  # detects names that collide on a case-insensitive file system

    def _find_sufficient_rate(self, path: Path, header: _Header) -> Fraction | None:
        """Return the frame rate of `path` if it reaches `--fps` and no other option asks for a change, else None."""
        timing = self._options.timing
        if not timing.fps or timing.is_retimed or timing.dedup or timing.shutter:
            return None
        min_rate = timing.fps * (1 - _RATE_TOLERANCE)
        if header.frame_rate and header.frame_rate < min_rate:
            return None
        try:  # a header may overstate the rate, so the first timestamps must confirm it
            probe_options = replace(self._options.input, start=None, end=_RATE_PROBE_SECONDS)
            source_timing = open_source([str(path)], probe_options).timing
        except (MvfiError, av.FFmpegError, OSError):
            return None
        frame_rate = 1 / source_timing.frame_duration
        if not source_timing.is_constant_rate and source_timing.frame_count and source_timing.duration:
            frame_rate = source_timing.frame_count / source_timing.duration
        return frame_rate if frame_rate >= min_rate else None

    def _estimate_frame_count(self, header: _Header) -> int:
        timing = self._options.timing
        time_range = self._options.input
        seconds = min(header.duration_seconds, time_range.end or header.duration_seconds) - (time_range.start or 0)
        return max(0, round(seconds * (timing.fps or (header.frame_rate or 0) * timing.rate_multiplier)))


def _find_finished_output(entry: LibraryEntry) -> Path | None:
    """Return the video that has a default name of `entry`, in any container."""
    paths = (entry.output_directory / name for name in list_default_names(entry.path, entry.label))
    files = filter(os.path.isfile, paths)
    return next((file for file in files if not file.samefile(entry.path) and _read_header(file)), None)


def _read_header(path: Path) -> _Header | None:
    """Return what the container declares, or None if `path` is not a video."""
    try:
        with open_input(path) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                return None
            return _Header(to_fraction(stream.average_rate), Fraction(container.duration or 0, av.time_base))
    except (av.FFmpegError, OSError):
        return None
