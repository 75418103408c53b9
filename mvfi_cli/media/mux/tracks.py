"""Deciding whether each input stream other than the interpolated video is copied, converted or dropped."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from fractions import Fraction
from typing import Self

from av import AudioStream
from av.container import InputContainer
from av.stream import Disposition, Stream

from mvfi_cli.media.encode.containers import Container
from mvfi_cli.media.frames.libav import get_time_base
from mvfi_cli.media.mux.audio_encoding import AudioEncoding, select_audio_encoding
from mvfi_cli.media.mux.stream_copier import Retiming

_TEXT_SUBTITLE_CODECS = {"subrip", "srt", "ass", "ssa", "mov_text", "webvtt", "text"}
_MAX_IGNORED_OFFSET = Fraction(1, 40)  # seconds; more than an encoder's priming
_MIN_FAILURES_TO_GENERALIZE = 2  # a single failure may be due to corruption within that track


class TrackType(StrEnum):
    """The content of a track. The values appear in warnings."""

    AUDIO = "audio"
    SUBTITLE = "subtitle"
    COVER = "cover"
    ATTACHMENT = "attachment"
    DATA = "data"
    SECONDARY_VIDEO = "secondary video"


_TRACK_TYPES_BY_STREAM_TYPE = {
    "audio": TrackType.AUDIO,
    "subtitle": TrackType.SUBTITLE,
    "attachment": TrackType.ATTACHMENT,
    "video": TrackType.SECONDARY_VIDEO,
}


class StreamAction(Enum):
    """What the muxer does with an input stream."""

    COPY = auto()
    CONVERT = auto()
    DROP = auto()


@dataclass(frozen=True)
class Track:
    """An input stream other than the interpolated video."""

    index: int
    """The stream index in the input."""
    track_type: TrackType
    codec: str
    label: str
    """The description used in warnings."""
    candidate_actions: tuple[StreamAction, ...]
    """The actions that have not been ruled out, best first. The last is always `DROP`."""
    audio_encoding: AudioEncoding | None = None
    """The target of an audio track's conversion."""

    @property
    def action(self) -> StreamAction:
        return self.candidate_actions[0]

    @property
    def is_attached_file(self) -> bool:
        """Whether it is a cover or an attachment, which has no timed packets."""
        return self.track_type in (TrackType.COVER, TrackType.ATTACHMENT)

    def reject_action(self) -> Self:
        """Return this track with its next candidate action."""
        return replace(self, candidate_actions=self.candidate_actions[1:])


def list_tracks(
    input_container: InputContainer,
    video_index: int,
    container: Container,
    retiming: Retiming,
    *,
    is_same_container: bool,
    lossless: bool,
    mute: bool = False,
) -> list[Track]:
    """Return a track, with its candidate actions in `container`, for each stream except `video_index`.

    `is_same_container` means that the input has the format of `container`, so any of its codecs may be copied.
    `lossless` prefers lossless encoders for converted audio. `mute` omits the audio streams.
    """
    tracks = []
    for stream in input_container.streams:
        if stream.index == video_index or _is_generated_by_muxer(stream, input_container):
            continue
        track_type = get_track_type(stream)
        if mute and track_type is TrackType.AUDIO:
            continue
        codec = get_codec_name(stream)
        can_copy = not container.is_video_only
        can_convert = False
        audio_encoding = None
        if isinstance(stream, AudioStream):
            playable_codecs = container.playable_audio_codecs
            is_playable = is_same_container or playable_codecs is None or codec in playable_codecs
            if codec:
                audio_encoding = select_audio_encoding(stream.codec_context, container, lossless, is_playable)
            can_convert = audio_encoding is not None
            can_copy &= is_playable and not retiming.changes_speed
            can_copy &= not (can_convert and _requires_alignment(stream, retiming))
        elif track_type is TrackType.SUBTITLE:
            can_convert = container.subtitle_encoder is not None and codec in _TEXT_SUBTITLE_CODECS
        elif track_type is TrackType.DATA:
            can_copy &= is_same_container and bool(codec)  # muxers write unknown codecs as unreadable streams
        elif track_type is TrackType.SECONDARY_VIDEO:
            can_copy &= not retiming.is_start_trimmed  # it would not begin with a keyframe
        actions = []
        if can_copy:
            actions.append(StreamAction.COPY)
        if can_convert:
            actions.append(StreamAction.CONVERT)
        actions.append(StreamAction.DROP)
        tracks.append(Track(stream.index, track_type, codec, _format_label(stream), tuple(actions), audio_encoding))
    return tracks


def _requires_alignment(stream: Stream, retiming: Retiming) -> bool:
    """Return whether `stream` must be padded or cut to begin with the video. `--start` cuts between packets."""
    offset = (stream.start_time or 0) * get_time_base(stream) - retiming.zero_time
    return (
        retiming.requires_aligned_start and (offset if retiming.is_start_trimmed else abs(offset)) > _MAX_IGNORED_OFFSET
    )


def get_track_type(stream: Stream) -> TrackType:
    """Classify `stream`. A stream of unknown type is data."""
    if stream.disposition & Disposition.attached_pic:
        return TrackType.COVER
    return _TRACK_TYPES_BY_STREAM_TYPE.get(stream.type, TrackType.DATA)


def get_codec_name(stream: Stream) -> str:
    """Return the canonical codec name of `stream`, or "" if FFmpeg does not know the codec."""
    if stream.type == "data":
        return stream.name or ""
    return stream.codec_context.codec.canonical_name if stream.codec_context else ""


def _format_label(stream: Stream) -> str:
    label = f"{get_track_type(stream)} track {stream.index}"
    details = ", ".join(filter(None, [get_codec_name(stream), stream.metadata.get("filename") or stream.language]))
    return f"{label} ({details})" if details else label


def _is_generated_by_muxer(stream: Stream, input_container: InputContainer) -> bool:
    """Return whether `stream` is a QuickTime timecode or chapter track, which the muxer rebuilds from metadata."""
    if stream.type != "data":
        return False
    if "timecode" in stream.metadata:
        return True
    chapter_count = len(input_container.chapters())
    return stream.name == "bin_data" and chapter_count > 0 and stream.frames <= chapter_count + 1


def resolve_stream_actions(tracks: list[Track], can_mux: Callable[[list[Track]], bool]) -> list[Track]:
    """Return `tracks`, each with its best action for which `can_mux` succeeds.

    The first failing track is found by bisection, and a repeated failure is applied to all similar tracks, so the
    number of `can_mux` calls grows with the logarithm of the track count.
    """
    tracks = list(tracks)
    accepted_count = 0
    failure_counts: Counter[Hashable] = Counter()
    while not can_mux(tracks):
        candidate_indices = range(accepted_count, len(tracks) - 1)
        offset = bisect_left(candidate_indices, True, key=lambda last_index: not can_mux(tracks[: last_index + 1]))
        failed_index = accepted_count + offset
        if failed_index == len(tracks) or tracks[failed_index].action is StreamAction.DROP:
            break  # the failure is not caused by a track
        signature = _get_signature(tracks[failed_index])
        failure_counts[signature] += 1
        stop_index = len(tracks) if failure_counts[signature] >= _MIN_FAILURES_TO_GENERALIZE else failed_index + 1
        for index in range(failed_index, stop_index):
            if _get_signature(tracks[index]) == signature:
                tracks[index] = tracks[index].reject_action()
        accepted_count = failed_index
    return tracks


def _get_signature(track: Track) -> Hashable:
    return track.track_type, track.codec, track.candidate_actions, track.audio_encoding
