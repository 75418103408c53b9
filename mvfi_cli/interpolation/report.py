"""What a job reports to its caller: progress and warnings while it runs, and a summary at the end."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from mvfi_cli.common.reporting import ProgressCallback
from mvfi_cli.media.analysis.cadence.events import (
    DROP_EVENT,
    HOLD_EVENT,
    REPEAT_EVENT,
    SOFT_TELECINE,
    find_dominant_cadence,
)
from mvfi_cli.media.decode.source import StreamTiming
from mvfi_cli.media.output.segment_files import SegmentStats

WarningCallback = Callable[[str], None]


@dataclass(frozen=True)
class Report:
    """The summary of a finished job. The field names are the keys that `--json` prints."""

    input: str
    output: str
    frames: int
    """The number of output frames."""
    interpolated_frames: int
    """The number of frames that the network rendered. The others are source frames or repeats of them."""
    resumed_frames: int
    """The number of frames reused from an earlier run."""
    fps: float
    """The output frame rate; the nominal rate if it is variable."""
    cuts: list[float]
    """The times of the scene cuts, in seconds of the input."""
    seconds: float
    """The wall-clock duration of this run."""
    device: str
    model: str
    encoder: str
    notes: list[str]
    """Warnings about corrupt, converted or dropped content."""
    flow: str | None = None
    """The path of the flow video, if one was requested."""
    cadence: str | None = None
    """The most frequent of "hard telecine", "soft telecine" and "padding" in the input, or None."""
    cadence_fps: float | None = None
    """The rate at which the pictures of `cadence` were captured."""
    repeats: int = 0
    """The number of input frames that were replaced because they repeat the previous one."""
    holds: int = 0
    """The number of long gaps in which the picture was held."""
    drops: int = 0
    """The number of steps with dropped frames that were evened out."""


def identify_cadence(timing: StreamTiming, event_counts: Counter[str]) -> tuple[str, float] | tuple[None, None]:
    """Return the name and the capture rate of the cadence of an input that has `timing` and `event_counts`."""
    if timing.is_soft_telecine:
        return SOFT_TELECINE, round(float(1 / timing.frame_duration), 3)
    return find_dominant_cadence(event_counts)


def add_cadence_findings(report: Report, timing: StreamTiming, segment_stats: Iterable[SegmentStats]) -> Report:
    """Return `report` with what the cadence stage found in the segments of an input that has `timing`."""
    counts = sum((Counter(stats.event_counts) for stats in segment_stats), Counter())
    cadence, cadence_fps = identify_cadence(timing, counts)
    return replace(
        report,
        cadence=cadence,
        cadence_fps=cadence_fps,
        repeats=counts[REPEAT_EVENT],
        holds=counts[HOLD_EVENT],
        drops=counts[DROP_EVENT],
    )


class JobMonitor:
    """Counts a job's frames and collects its warnings, and forwards both to the optional callbacks."""

    def __init__(
        self, total_frame_count: int | None, on_progress: ProgressCallback | None, on_warning: WarningCallback | None
    ) -> None:
        self.warnings: list[str] = []
        self._completed_frame_count = 0
        self._total_frame_count = total_frame_count
        self._on_progress = on_progress
        self._on_warning = on_warning

    def add_frames(self, frame_count: int = 1) -> None:
        """Add `frame_count` completed frames and report the new count."""
        self._completed_frame_count += frame_count
        if self._on_progress:
            self._on_progress(self._completed_frame_count, self._total_frame_count)

    def add_warnings(self, *warnings: str) -> None:
        """Record and report each of `warnings` that has not been reported yet."""
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                if self._on_warning:
                    self._on_warning(warning)
