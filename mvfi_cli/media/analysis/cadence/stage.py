"""The order of the cadence stage's steps. Field matching (`telecine.py`) runs earlier, before deinterlacing."""

from collections.abc import Iterable, Iterator

from mvfi_cli.media.analysis.cadence.differences import measure_spans
from mvfi_cli.media.analysis.cadence.drops import smooth_drops
from mvfi_cli.media.analysis.cadence.duplicates import merge_duplicates
from mvfi_cli.media.analysis.cadence.holds import mark_holds
from mvfi_cli.media.analysis.cadence.padding import remove_padding
from mvfi_cli.media.analysis.cadence.retiming import retime_spans
from mvfi_cli.media.analysis.cadence.unmatched import mark_unmatched
from mvfi_cli.media.analysis.spans import FrameSpan
from mvfi_cli.media.decode.source import StreamTiming


def recover_cadence(
    spans: Iterable[FrameSpan], timing: StreamTiming, dedup: bool, cut_threshold: float | None
) -> Iterator[FrameSpan]:
    """Turn the single-frame `spans` of a stream with `timing` into one span for each picture, at its capture time.

    `dedup` also handles irregular repeats and dropped frames. A `cut_threshold` of None interpolates between frames
    even if they have no correspondence.
    """
    measured_spans = measure_spans(spans if timing.is_constant_rate else mark_holds(spans))
    if cut_threshold is not None:
        measured_spans = mark_unmatched(measured_spans, cut_threshold)
    measured_spans = remove_padding(measured_spans, 1 / timing.frame_duration, ignore_overlays=dedup)
    if dedup:
        measured_spans = smooth_drops(merge_duplicates(measured_spans))
    return retime_spans(measured_spans)
