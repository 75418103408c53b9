"""Encoding video frames into packets."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from itertools import chain

import av
from av.container import OutputContainer
from av.filter import Graph

from mvfi_cli.common.options import SEGMENT_FRAMES
from mvfi_cli.media.encode.containers import Container
from mvfi_cli.media.encode.stream_side_data import write_side_data
from mvfi_cli.media.frames.icc import ICC_CODEC_FAMILIES, attach_icc_profile
from mvfi_cli.media.frames.layout import concatenate_frames, get_planes
from mvfi_cli.media.frames.libav import build_video_buffer_filter, open_output
from mvfi_cli.media.frames.properties import VideoProperties

_FIELD_ORDER_PROGRESSIVE = 1
_PALETTE_ALPHA_THRESHOLD = 128  # paletteuse treats lower alpha values as transparent


@dataclass(frozen=True)
class Encoding:
    """The complete configuration of a video encoder. The packets of equal encodings can be concatenated."""

    container: Container
    family: str
    encoder: str
    pixel_format: str
    properties: VideoProperties
    settings: dict[str, str]
    frame_rate: Fraction
    """Frames per second; the nominal rate if it is variable."""
    time_base: Fraction
    gpu_index: int | None = None
    """The GPU of a hardware encoder. It does not affect the bitstream, so it is not among `settings`."""

    @property
    def is_hardware(self) -> bool:
        return self.encoder.endswith("_nvenc")

    def add_stream(self, output: OutputContainer, with_side_data: bool = False) -> av.VideoStream:
        """Add a video stream with this configuration to `output`.

        `with_side_data` also stores cropping and HDR10 metadata, if the container supports them.
        """
        os.environ.setdefault("SVT_LOG", "0")  # SVT-AV1 has no option that disables its logging
        properties = self.properties
        stream = output.add_stream(self.encoder, self.frame_rate)
        assert isinstance(stream, av.VideoStream)
        if with_side_data and self.container.supports_side_data:
            write_side_data(stream, self.family, properties)
        stream.time_base = self.time_base
        codec_context = stream.codec_context
        codec_context.width = properties.width
        codec_context.height = properties.height
        codec_context.pix_fmt = self.pixel_format
        codec_context.time_base = self.time_base
        codec_context.thread_type = "AUTO"
        codec_context.field_order = _FIELD_ORDER_PROGRESSIVE
        codec_context.gop_size = SEGMENT_FRAMES
        codec_context.options = dict(self.settings)
        if self.gpu_index is not None:
            codec_context.options["gpu"] = str(self.gpu_index)
        properties.write_color_tags(codec_context)
        if properties.sample_aspect_ratio:  # PyAV copies it to the stream, where the Matroska and y4m muxers read it
            codec_context.sample_aspect_ratio = properties.sample_aspect_ratio
        codec_context.chroma_sample_location = properties.chroma_location
        if properties.display_matrix:
            stream.set_display_matrix(properties.display_matrix)
        if self.family == "hevc" and self.container.is_mp4:
            codec_context.codec_tag = "hvc1"  # Apple's players reject hev1
        return stream

    def read_parameter_sets(self) -> bytes:
        """Open the encoder and return its extradata. Segments can be concatenated only if their extradata is equal."""
        with open_output(BytesIO(), self.container.muxer) as scratch_output:
            codec_context = self.add_stream(scratch_output).codec_context
            codec_context.open()
            return codec_context.extradata or b""

    def encode_frames(self, frames: Iterable[tuple[av.VideoFrame, int, int]]) -> Iterator[av.Packet]:
        """Encode `(frame, start_pts, end_pts)` tuples, in units of `time_base`, as a series of closed GOPs."""
        durations_by_pts: dict[int | None, int] = {}
        # The muxer determines whether the encoder writes its headers as extradata or in the packets.
        with open_output(BytesIO(), self.container.muxer) as scratch_output:
            stream = self.add_stream(scratch_output)
            for frame in chain(self._assign_timestamps(frames, durations_by_pts), [None]):
                for packet in stream.encode(frame):
                    packet.duration = durations_by_pts.pop(packet.pts, 1)
                    yield packet

    def _assign_timestamps(
        self, frames: Iterable[tuple[av.VideoFrame, int, int]], durations_by_pts: dict[int | None, int]
    ) -> Iterator[av.VideoFrame]:
        """Yield encoder-ready frames with strictly increasing PTS, and record each duration in `durations_by_pts`."""
        min_pts = 0
        for frame, start_pts, end_pts in frames:
            pts = max(start_pts, min_pts)  # frames may be less than one time base apart
            min_pts = pts + 1
            durations_by_pts[pts] = max(1, end_pts - pts)
            frame = self._prepare_frame(frame)
            frame.pts = pts
            frame.duration = durations_by_pts[pts]
            frame.time_base = self.time_base
            frame.pict_type = 0  # otherwise the encoder copies the source's keyframe positions
            self.properties.write_color_tags(frame)
            yield frame

    def _prepare_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return `frame` with the palette or side data that the encoder needs.

        Image encoders write a frame's side data, such as its orientation, so all frames must have the same.
        """
        if self.pixel_format == "pal8":
            return quantize_to_palette(frame)
        if self.properties.icc_profile and self.family in ICC_CODEC_FAMILIES:
            return attach_icc_profile(frame, self.properties.icc_profile)
        if self.container.is_image or self.family in ICC_CODEC_FAMILIES:
            return concatenate_frames(frame)  # a copy without side data
        return frame


def quantize_to_palette(frame: av.VideoFrame) -> av.VideoFrame:
    """Convert `frame` to pal8. A per-frame palette keeps a GIF's source frames exact and needs no second pass."""
    has_transparency = len(frame.planes) == 4 and bool((get_planes(frame)[3] < _PALETTE_ALPHA_THRESHOLD).any())
    frame = frame.reformat(format="bgra")
    frame.pts = 0
    graph = Graph()
    source = graph.add(*build_video_buffer_filter(frame))
    split = graph.add("split")
    palettegen = graph.add("palettegen", f"stats_mode=single:reserve_transparent={int(has_transparency)}")
    paletteuse = graph.add("paletteuse", "new=1:dither=none")
    source.link_to(split)
    split.link_to(paletteuse, 0, 0)
    split.link_to(palettegen, 1, 0)
    palettegen.link_to(paletteuse, 0, 1)
    paletteuse.link_to(graph.add("buffersink"))
    graph.configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()
