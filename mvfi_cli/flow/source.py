"""The flow visualization of a clip as a `Source`, so that it is planned and encoded like any other video."""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mvfi_cli.common.threads import prefetch_items
from mvfi_cli.media.analysis.spans import classify_transitions
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.decode.source import Source, TimedFrame
from mvfi_cli.media.frames.layout import Layout, count_frame_bytes
from mvfi_cli.media.frames.properties import BT709, MATRIX_RGB, RANGE_FULL, VideoProperties

if TYPE_CHECKING:
    from mvfi_cli.flow.visualizer import FlowVisualizer


@dataclass(kw_only=True)
class FlowSource(Source):
    """Upright RGB frames that show the flow of `clip`, with its timing and without its other streams."""

    clip: Source
    visualizer: "FlowVisualizer | None" = None
    """Set after planning, because it requires the output's timeline and loads torch."""

    @classmethod
    def from_clip(cls, clip: Source) -> Self:
        """Describe the flow video of `clip`. That of an image pattern or directory is named after the directory."""
        upright = clip.properties.to_upright()
        properties = VideoProperties(
            width=upright.width,
            height=upright.height,
            layout=Layout("rgb"),
            matrix=MATRIX_RGB,
            range=RANGE_FULL,
            primaries=BT709,
            transfer=BT709,
            chroma_location=0,
            sample_aspect_ratio=upright.sample_aspect_ratio,
        )
        name = clip.name if Path(clip.name).is_file() or not clip.files else str(clip.files[0].resolve().parent)
        return cls(name=name, files=clip.files, properties=properties, timing=clip.timing, fingerprint=None, clip=clip)

    def find_frame_time(self, time: Fraction) -> Fraction | None:
        """Look up `time` in the clip, which requires no inference."""
        return self.clip.find_frame_time(time)

    def decode_frames(self, start: Fraction) -> Generator[TimedFrame]:
        """Decode the clip from `start` in a background thread, and yield the frames in the visualizer's timeline."""
        assert self.visualizer
        clip = self.clip
        stop = self.visualizer.timeline.stop
        frames = normalize_frames(clip.decode_frames(start), clip.properties, clip.properties)
        spans = classify_transitions(frames, detect_cuts=len(clip.files) != 2)
        with prefetch_items(
            spans, lambda span: count_frame_bytes(span.frames[0].frame), may_block=not clip.files
        ) as prefetched_spans:
            for span in prefetched_spans:
                if stop is not None and span.display_interval.start >= stop:
                    return
                yield from self.visualizer.render_span(span)
