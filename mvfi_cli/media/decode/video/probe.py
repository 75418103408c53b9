"""Opening a video file as a source. Its packets and first frames take precedence over its headers."""

from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from mvfi_cli.common.options import InputOptions, check_frame_size
from mvfi_cli.common.reporting import describe_discontinuities
from mvfi_cli.media.decode.frame_sizes import choose_size, describe_resizing
from mvfi_cli.media.decode.source import CONTEXT_FRAMES, DEFAULT_RATE, StreamTiming
from mvfi_cli.media.decode.video.alpha_track import add_alpha, find_alpha_track
from mvfi_cli.media.decode.video.container_metadata import apply_container_metadata
from mvfi_cli.media.decode.video.scan import Keyframe, PacketScan, scan_packets
from mvfi_cli.media.decode.video.soft_telecine import infer_film_timing
from mvfi_cli.media.decode.video.source import DecodedFrame, SeekPoint, VideoSource, decode_stream, has_alpha_side_data
from mvfi_cli.media.decode.video.stream_selection import select_video_stream
from mvfi_cli.media.decode.video.timestamp_outliers import count_valid_timestamps, is_implausible_gap
from mvfi_cli.media.decode.video.timing import get_declared_rate, infer_timing
from mvfi_cli.media.formats.image_headers import read_play_count
from mvfi_cli.media.frames.libav import get_time_base, open_input, read_side_data, to_fraction
from mvfi_cli.media.frames.properties import BT709, BT2020, FrameSize, VideoProperties, read_video_properties
from mvfi_models.errors import MvfiError

_PLAYLIST_FORMATS = {"hls", "dash", "concat", "imf", "sdp"}
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg renders these text files as video
_PROBED_FRAME_COUNT = 3


def probe_video(path: Path, options: InputOptions) -> VideoSource:
    """Scan the file `path` up to `options.end`, and return its main video stream as a source.

    Raises MvfiError if the file has no decodable video, or has timestamps although `options.input_fps` is set.
    """
    with _open_video(path) as container:
        stream = select_video_stream(container, path)
        check_frame_size(stream.codec_context.width, stream.codec_context.height, str(path))
        scan = scan_packets(container, stream, path, options.end)
        is_truncated = scan.corruption is not None
        first_frames = list(islice(decode_stream(path, stream.index, is_truncated), _PROBED_FRAME_COUNT))
        if not first_frames:
            raise MvfiError(f"{path} has no frame that can be decoded")
        first = first_frames[0]
        side_data_types = frozenset(name for decoded in first_frames for name in read_side_data(decoded.frame))
        if "DOVI_RPU_BUFFER" in side_data_types and first.frame.colorspace not in (BT709, BT2020):
            raise MvfiError(f"{path} is Dolby Vision without a backward-compatible base layer (profile 5)")
        warnings = []
        if is_truncated:
            warnings.append(f"the input {scan.corruption}; everything that could be read is in the output")

        timestamps = _list_frame_timestamps(scan, first_frames)
        has_valid_pts = len(scan.pts) == scan.packet_count == len(np.unique(scan.pts)) and first.pts is not None
        valid_count = count_valid_timestamps(timestamps, get_time_base(stream), scan.audio_seconds)
        max_timestamp = None
        if valid_count < len(timestamps):
            timestamps = timestamps[:valid_count]
            max_timestamp = int(timestamps[-1])
            has_valid_pts = False
        if max_timestamp is not None or _has_corrupt_last_duration(scan, timestamps, get_time_base(stream)):
            scan = replace(scan, last_duration=0)
            warnings.append("the input has corrupt timestamps; the affected frames get the typical frame duration")
        time_base = get_time_base(stream) if len(timestamps) > 1 or has_valid_pts else None
        # The timestamps of these containers only count packets, so with B-frames they are not in display order.
        if stream.codec_context.has_b_frames and container.format.name in ("avi", "asf"):
            has_valid_pts = False

        if time_base:
            if options.input_fps:
                raise MvfiError(f"{path} has timestamps; --input-fps applies only to images and raw streams")
            timing = infer_timing(stream, scan, timestamps, first.pts)
            if options.cadence:
                timing = infer_film_timing(timing, timestamps)
            # The leading frames of an open GOP follow the first packet but have an earlier PTS; they need no warning.
            if has_valid_pts and scan.pts[0] < first.pts:
                warnings.append("the input's first frames cannot be decoded; the video begins after them")
        else:
            rate = options.input_fps or get_declared_rate(stream)
            if not rate:
                warnings.append(f"the input declares no frame rate; {DEFAULT_RATE} is assumed (see --input-fps)")
            timing = StreamTiming.from_rate(rate or DEFAULT_RATE, scan.packet_count)
        if scan.discontinuity_times:
            times = [float(time - timing.zero_time) for time in scan.discontinuity_times]
            warnings.append(describe_discontinuities(times))

        properties = _read_stream_properties(path, stream, first)
        alpha_stream_index = find_alpha_track(stream)
        if alpha_stream_index is not None:
            properties = replace(properties, layout=add_alpha(properties.layout))
        size_runs = scan.size_tracker.list_runs(first.size, options.start, options.end)
        size = choose_size(size_runs, first.size)
        properties = _apply_size(properties, first.size, size)
        if any((run_size.width, run_size.height) != (size.width, size.height) for run_size, _ in size_runs):
            warnings.append(describe_resizing(size.width, size.height))

        seek_points = []
        if has_valid_pts and time_base and alpha_stream_index is None:
            seek_points = _list_seek_points(scan.keyframes, timestamps, time_base)
        return VideoSource(
            name=str(path),
            files=(path,),
            properties=properties,
            timing=timing,
            fingerprint=f"{scan.packet_count}:{scan.checksum:08x}",
            format=container.format.name,
            codec=stream.codec_context.codec.canonical_name,
            profile=stream.codec_context.profile or "",
            side_data_types=side_data_types,
            warnings=warnings,
            stream_index=stream.index,
            time_base=time_base,
            has_valid_pts=has_valid_pts,
            seek_points=seek_points,
            is_truncated=is_truncated,
            timestamp_offsets=scan.timestamp_offsets,
            play_count=read_play_count(path, container.format.name),
            max_timestamp=max_timestamp,
            alpha_stream_index=alpha_stream_index,
            equalizes_pulldown=options.cadence and not timing.is_constant_rate,
        )


def _open_video(path: Path) -> InputContainer:
    try:
        container = open_input(path)
    except av.FFmpegError as error:
        raise MvfiError(f"{path} is not a video, or is too corrupt to open") from error
    format_name = container.format.name
    if format_name in _PLAYLIST_FORMATS | _TEXT_FORMATS:
        container.close()
        raise MvfiError(f"{path} is {'a playlist, ' if format_name in _PLAYLIST_FORMATS else ''}not a video")
    return container


def _read_stream_properties(path: Path, stream: av.VideoStream, first: DecodedFrame) -> VideoProperties:
    aspect_ratio = to_fraction(stream.sample_aspect_ratio) or first.sample_aspect_ratio
    properties = apply_container_metadata(read_video_properties(first.frame, aspect_ratio), stream)
    has_alpha = properties.layout.has_alpha or has_alpha_side_data(stream)
    # These formats always decode with an alpha channel, so only the samples show whether it is used.
    if stream.codec_context.name in ("gif", "webp_anim") or first.frame.format.has_palette:
        frames = (decoded.frame for decoded in decode_stream(path, stream.index, is_truncated=True))
        has_alpha = any(frame.to_ndarray(format="rgba")[..., 3].min() < 255 for frame in frames)
    return replace(properties, layout=replace(properties.layout, has_alpha=has_alpha))


def _apply_size(properties: VideoProperties, first_size: FrameSize, size: FrameSize) -> VideoProperties:
    """Return `properties`, read from a frame of `first_size`, for frames of `size`."""
    if size.sample_aspect_ratio != first_size.sample_aspect_ratio:  # otherwise the container's ratio still applies
        properties = replace(properties, sample_aspect_ratio=size.sample_aspect_ratio)
    return replace(properties, width=size.width, height=size.height)


def _list_frame_timestamps(scan: PacketScan, first_frames: list[DecodedFrame]) -> np.ndarray:
    """Return the sorted timestamps of the frames, as far as the packets determine them."""
    timestamps = np.unique(scan.pts if len(scan.pts) >= len(scan.dts) else scan.dts)
    decoded_pts = [decoded.pts for decoded in first_frames if decoded.pts is not None]
    if len(scan.pts) == scan.packet_count and decoded_pts and len(timestamps) > 1:
        timestamps = timestamps[timestamps >= min(decoded_pts)]
    if first_frames[0].frame.interlaced_frame and len(decoded_pts) > 1 and decoded_pts[1] in timestamps[2:3]:
        return timestamps[::2]  # one packet per field
    return timestamps


def _has_corrupt_last_duration(scan: PacketScan, timestamps: np.ndarray, time_base: Fraction) -> bool:
    if len(timestamps) < 2:
        return False
    video_seconds = (int(timestamps[-1]) - int(timestamps[0])) * time_base
    return is_implausible_gap(scan.last_duration * time_base, max(float(video_seconds), scan.audio_seconds))


def _list_seek_points(keyframes: list[Keyframe], timestamps: np.ndarray, time_base: Fraction) -> list[SeekPoint]:
    """Return a seek point for each keyframe but the first and the last.

    With open GOPs or gradual refresh, decoding from a keyframe is exact only from the next keyframe on.
    """
    keyframes = sorted(keyframes)
    start_indices = np.searchsorted(timestamps, [keyframe.pts for keyframe in keyframes[1:]]) + CONTEXT_FRAMES + 1
    return [
        SeekPoint(int(timestamps[start_index]) * time_base, keyframe.packet_index)
        for start_index, keyframe in zip(start_indices, keyframes[:-1], strict=True)
        if start_index < len(timestamps) and keyframe.packet_index != keyframes[0].packet_index
    ]
