"""Removing timestamp discontinuities, which occur in broadcast captures and concatenated recordings.

A backward jump is always a discontinuity. A forward jump is a pause and is preserved, unless the transport stream marks
a clock restart there or the jump is too long for a pause.
"""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av

from mvfi_cli.media.formats.transport_stream import is_clock_restart
from mvfi_cli.media.frames.libav import get_time_base

_MAX_BACKWARD_SECONDS = Fraction(1, 10)
_MAX_GAP_SECONDS = 10
_MAX_PAUSE_SECONDS = 3600
_MAX_STREAM_SKEW_SECONDS = 2  # between the ends of one recording's audio and video


class DiscontinuityCorrector:
    """Offsets the timestamps of the packets of `stream` so that they are continuous.

    The corrector of the video stream computes its `offsets`. Those of the other streams receive them as
    `video_offsets` and choose among them, which keeps all streams in sync over any number of discontinuities.
    All times are in seconds.
    """

    def __init__(self, stream: av.stream.Stream, video_offsets: Sequence[Fraction] | None = None) -> None:
        container_format = stream.container.format
        self.offsets: list[Fraction] = []
        """The total offset after each discontinuity."""
        self.discontinuity_times: list[Fraction] = []
        """The corrected decoding time of each discontinuity."""
        self._video_offsets = video_offsets
        self._stream_index = stream.index
        self._time_base = get_time_base(stream)
        self._allows_discontinuities = bool(container_format.flags & av.format.Flags.ts_discont.value)
        self._is_sparse = stream.type not in ("video", "audio")
        self._allows_gaps = self._is_sparse or container_format.name == "ogg"  # Theora omits unchanged frames
        self._offset = Fraction(0)
        self._packet_duration = Fraction(0)
        self._last_dts_seconds: Fraction | None = None
        self._max_pts_seconds = Fraction(0)
        self._audio_time: Fraction | None = None
        """The time of an audio packet several seconds after this stream's last packet."""

    def correct_packet(self, packet: av.Packet) -> None:
        """Offset the PTS and DTS of `packet` in place. Packets of other streams are inspected but not modified."""
        if not self._allows_discontinuities:
            return
        assert packet.stream
        is_from_stream = packet.stream.index == self._stream_index
        if packet.dts is not None and self._last_dts_seconds is not None:
            gap = packet.dts * get_time_base(packet) + self._offset - self._last_dts_seconds
            if is_from_stream:
                self._update_offset(packet, self._last_dts_seconds, gap)
            elif packet.stream.type == "audio" and _MAX_GAP_SECONDS / 2 < gap < _MAX_GAP_SECONDS:
                self._audio_time = self._last_dts_seconds + gap
        if not is_from_stream:
            return
        timestamp_offset = round(self._offset / self._time_base)
        if packet.dts is not None:
            packet.dts += timestamp_offset
            self._last_dts_seconds = packet.dts * self._time_base
        if packet.pts is not None:
            packet.pts += timestamp_offset
            self._max_pts_seconds = max(packet.pts * self._time_base, self._max_pts_seconds)

    def _update_offset(self, packet: av.Packet, last_time: Fraction, gap: Fraction) -> None:
        """Change the offset if `packet`, which is `gap` seconds after `last_time`, follows a discontinuity."""
        if -_MAX_BACKWARD_SECONDS <= gap <= _MAX_GAP_SECONDS:
            self._packet_duration = Fraction(0) if self._is_sparse else max(gap, self._time_base)
            return
        has_audio_in_gap = self._audio_time is not None and self._audio_time > last_time + _MAX_STREAM_SKEW_SECONDS
        if gap > 0 and (self._allows_gaps or has_audio_in_gap):
            return
        if gap > 0 and self._video_offsets is None and not self._is_discontinuity(packet, last_time, gap):
            return
        gapless_offset = self._offset - gap + self._packet_duration
        if self._video_offsets is None:
            self.offsets.append(gapless_offset)
            self.discontinuity_times.append(last_time + self._packet_duration)
            self._offset = gapless_offset
        elif self._is_sparse:
            candidates = [offset for offset in self._video_offsets if offset >= gapless_offset]
            self._offset = min(candidates, default=gapless_offset)
        else:
            candidates = [
                offset for offset in self._video_offsets if abs(offset - gapless_offset) < _MAX_STREAM_SKEW_SECONDS
            ]
            fallback = self._offset if gap > 0 else gapless_offset
            self._offset = min(candidates, key=lambda offset: abs(offset - gapless_offset), default=fallback)

    def _is_discontinuity(self, packet: av.Packet, last_time: Fraction, gap: Fraction) -> bool:
        """Return whether the forward jump of `gap` seconds from `last_time` to `packet` is not a pause."""
        # With B-frames, a pause appears in the PTS of earlier packets.
        if last_time + gap <= self._max_pts_seconds + _MAX_GAP_SECONDS:
            return False
        if gap > _MAX_PAUSE_SECONDS and self._packet_duration:  # a time-lapse has no short gap before the jump
            return True
        assert packet.stream
        container = packet.stream.container
        if container.format.name != "mpegts" or not packet.is_keyframe or packet.pos is None:
            return False
        return is_clock_restart(Path(container.name.removeprefix("file:")), packet.pos, packet.stream.id)
