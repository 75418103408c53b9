"""The segment files of a job: those that an earlier run saved, and those that are still missing."""

from collections.abc import Iterator
from itertools import groupby

from mvfi_cli.media.output.segment_files import SegmentFile, SegmentStats
from mvfi_cli.media.output.workspace import Workspace
from mvfi_models.errors import MvfiError


class SegmentStore:
    """The `segment_count` segments in a locked `workspace`. Construction verifies the checksums of the saved ones."""

    def __init__(self, workspace: Workspace, segment_count: int) -> None:
        self._workspace = workspace
        self.segments = [SegmentFile(workspace.segment_directory, index) for index in range(segment_count)]
        self._saved_stats = [segment.read_stats() for segment in self.segments]
        self.missing_segments = [segment for segment in self.segments if self._saved_stats[segment.index] is None]
        self.resumed_frame_count = sum(stats.frame_count for stats in self._saved_stats if stats)

    def list_warnings(self) -> list[str]:
        """Return warnings about the saved segments of other jobs with the same output."""
        if not self._workspace.has_other_jobs():
            return []
        warnings = []
        if not self.resumed_frame_count:
            warnings.append(
                "the input, model or options differ from the unfinished run's, so this run starts from the beginning"
            )
        work_directory = self._workspace.segment_directory.parent
        warnings.append(f"another unfinished run is kept in {work_directory}; delete that directory to discard it")
        return warnings

    def iter_missing_ranges(self) -> Iterator[range]:
        """Yield each maximal range of consecutive indices of missing segments."""
        start = 0
        for is_missing, group in groupby(stats is None for stats in self._saved_stats):
            stop = start + len(list(group))
            if is_missing:
                yield range(start, stop)
            start = stop

    def read_all_stats(self) -> list[SegmentStats]:
        """Return the stats of every segment after rendering. Raise MvfiError if a new one is missing or corrupt."""
        all_stats = []
        for segment, saved_stats in zip(self.segments, self._saved_stats, strict=True):
            stats = saved_stats or segment.read_stats()
            if stats is None:
                raise MvfiError(f"segment {segment.index} in {segment.directory} is corrupt; run the command again")
            all_stats.append(stats)
        return all_stats
