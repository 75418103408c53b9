"""Field matching: restoring the progressive frames of film with 3:2 pulldown in interlaced video.

The film frames A, B, C and D are stored as the field pairs AA BB BC CD DD, so every fifth field repeats the one
before the last. Pairing each first field with its counterpart gives A B B C D, which `padding.py` then retimes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import NamedTuple

import av
import numpy as np

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.differences import LumaScaler, compute_difference
from mvfi_cli.media.analysis.cadence.patterns import iter_trailing_windows, match_pattern
from mvfi_cli.media.decode.fields import has_same_format, is_comparable, measure_total_combing
from mvfi_cli.media.decode.source import TimedFrame
from mvfi_cli.media.frames.layout import get_layout, get_planes
from mvfi_cli.media.frames.side_data import clone_frame

_PERIOD = 5  # frames
_WINDOW_FRAMES = 9
_FIRST_FIELD_REPEAT_PHASE = 2
_SECOND_FIELD_REPEAT_PHASE = 4
_MIXED_PHASES = (2, 3)  # BC and CD
_MIN_COMBING_RATIO = 1.3  # of mismatched to matched fields


class _Pattern(NamedTuple):
    first_parity: int
    """0 if the top field is displayed first, else 1."""
    phases: tuple[int, ...]


@dataclass
class _Candidate:
    timed_frame: TimedFrame
    field_differences: tuple[float, ...]
    """Of the top and the bottom field from those of the previous frame. Empty for the first frame."""
    first_parity: int | None = None
    """Set if the frame lies in a window that matches."""
    phase: int | None = None
    """Set if the frame also lies between two repeated fields. Otherwise it may already belong to the next shot."""


def _build_patterns() -> dict[tuple[bool, ...], _Pattern]:
    patterns = {}
    repeat_phases = _FIRST_FIELD_REPEAT_PHASE, _SECOND_FIELD_REPEAT_PHASE
    for first_parity in (0, 1):
        for start in range(_PERIOD):
            phases = tuple((start + index) % _PERIOD for index in range(_WINDOW_FRAMES))
            mask = tuple(phase == repeat_phases[parity ^ first_parity] for phase in phases[1:] for parity in (0, 1))
            patterns[mask] = _Pattern(first_parity, phases)
    return patterns


_PATTERNS = _build_patterns()


def match_fields(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    """Yield the decoded `frames`, with those that are part of a 3:2 pattern replaced by progressive ones."""
    # Some encoders flag the frames AA, BB and DD as progressive, so a run of interlaced frames includes short gaps.
    for is_interlaced, group in groupby(_flag_interlaced_runs(frames), key=itemgetter(1)):
        run = (timed_frame for timed_frame, _ in group)
        yield from _match_interlaced_frames(run) if is_interlaced else run


def _flag_interlaced_runs(frames: Iterable[TimedFrame]) -> Iterator[tuple[TimedFrame, bool]]:
    distance = _PERIOD  # to the last interlaced frame
    for timed_frame in frames:
        distance = 0 if timed_frame.frame.interlaced_frame else distance + 1
        yield timed_frame, distance < _PERIOD and is_comparable(timed_frame.frame)


def _match_interlaced_frames(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    for previous, current, following in iter_windows(_detect_phases(frames), 1, 1):
        assert current
        if current.first_parity is None:
            yield current.timed_frame
            continue
        frame = current.timed_frame.frame
        previous_frame, next_frame = (
            other.timed_frame.frame if other and has_same_format(other.timed_frame.frame, frame) else None
            for other in (previous, following)
        )
        matched_frame = _match_frame(current, previous_frame, next_frame)
        if matched_frame:
            yield replace(current.timed_frame, frame=matched_frame, is_field_matched=True)
        else:
            yield current.timed_frame


def _detect_phases(frames: Iterable[TimedFrame]) -> Iterator[_Candidate]:
    for window, finished in iter_trailing_windows(_measure_fields(frames), _WINDOW_FRAMES):
        differences = [difference for candidate in window[1:] for difference in candidate.field_differences]
        pattern = match_pattern(differences, _PATTERNS)
        if pattern:
            _assign_phases(window, pattern)
        if finished:
            yield finished


def _assign_phases(window: Sequence[_Candidate], pattern: _Pattern) -> None:
    repeat_phases = _FIRST_FIELD_REPEAT_PHASE, _SECOND_FIELD_REPEAT_PHASE
    repeat_indices = [index for index, phase in enumerate(pattern.phases) if index and phase in repeat_phases]
    for index, candidate in enumerate(window):
        candidate.first_parity = pattern.first_parity
        if repeat_indices[0] - 1 <= index <= repeat_indices[-1]:
            candidate.phase = pattern.phases[index]


def _measure_fields(frames: Iterable[TimedFrame]) -> Iterator[_Candidate]:
    scaler = LumaScaler()
    previous_fields: list[np.ndarray] = []
    for timed_frame in frames:
        frame = timed_frame.frame
        luma = get_planes(frame)[0] >> (get_layout(frame.format.name).bit_depth - 8)
        field_arrays = (luma[parity::2].astype(np.uint8) for parity in (0, 1))
        fields = [scaler.scale_frame(av.VideoFrame.from_ndarray(array, "gray")) for array in field_arrays]
        pairs = zip(previous_fields, fields, strict=False)
        yield _Candidate(timed_frame, tuple(compute_difference(*pair).peak for pair in pairs))
        previous_fields = fields


def _match_frame(
    candidate: _Candidate, previous: av.VideoFrame | None, following: av.VideoFrame | None
) -> av.VideoFrame | None:
    """Return the progressive frame of the first field of `candidate`, or None if it seems to be true video."""
    frame = candidate.timed_frame.frame
    parity = candidate.first_parity
    assert parity is not None

    def measure_combing(first: av.VideoFrame | None, second: av.VideoFrame | None) -> float:
        """Measure the first field of `first` woven with the second field of `second`."""
        top_frame, bottom_frame = (second, first) if parity else (first, second)
        return measure_total_combing(top_frame, bottom_frame) if top_frame and bottom_frame else inf

    current_combing = measure_combing(frame, frame)
    previous_combing = measure_combing(frame, previous)
    next_combing = measure_combing(following, frame)
    lowest, second_lowest, _ = sorted([current_combing, previous_combing, next_combing])
    if candidate.phase is not None:
        uses_previous = candidate.phase in _MIXED_PHASES
    elif second_lowest > _MIN_COMBING_RATIO * lowest:
        uses_previous = previous_combing < current_combing
    else:
        return None
    matched_frame = clone_frame(frame)
    planes = get_planes(matched_frame)
    # If only the second field has a counterpart, an edit has removed that of the first.
    if (previous_combing if uses_previous else current_combing) > _MIN_COMBING_RATIO * next_combing:
        for plane in planes:
            _interpolate_lines(plane, 1 - parity)
    elif uses_previous and previous:
        for plane, previous_plane in zip(planes, get_planes(previous), strict=True):
            plane[1 - parity :: 2] = previous_plane[1 - parity :: 2]
    return matched_frame


def _interpolate_lines(plane: np.ndarray, parity: int) -> None:
    """Replace the lines of `plane` that have `parity` with the mean of their neighbors."""
    padded = np.pad(plane.astype(np.uint32), ((1, 1), (0, 0)), mode="reflect")
    plane[parity::2] = (padded[parity:-2:2] + padded[parity + 2 :: 2] + 1) // 2
