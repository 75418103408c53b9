"""Detecting a capture rate that was padded to a higher one with periodic repeats, such as 24 fps stored as 30.

Each window of frames that matches a pattern proposes a capture time for its frames. Their mean is exact within one
pattern, and gradual where the phase slips, as it does if 25 fps are stored as 29.97.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from mvfi_cli.media.analysis.cadence.differences import MeasuredSpan, merge_flagged_repeats
from mvfi_cli.media.analysis.cadence.events import HARD_TELECINE, PADDING, format_cadence_event
from mvfi_cli.media.analysis.cadence.patterns import RepeatMask, iter_trailing_windows, match_pattern
from mvfi_cli.media.analysis.spans import Transition

# Lower rates are excluded: they are typical of animation, whose timing is intentional, and of very slow pans.
_CAPTURE_RATES = (24, 25, 30, 48, 50, 60)
_RATE_TOLERANCE = 0.005  # includes the NTSC rates
_MAX_PERIOD = 12  # frames, as for 25 fps stored as 60
_MAX_COPIES_PER_FRAME = 5
_WINDOW_FRAMES = 19  # includes three repeats of 25 fps stored as 30
_TELECINE_WINDOW_FRAMES = 7  # field matching has already established the pattern
_TELECINE_RATIO = Fraction(4, 5)
_MAX_DURATION_RATIO = Fraction(4, 3)  # of the frames in one window
_MIN_EDIT_RATIO = 1.5  # of one difference to all others in a window, at an edit that was not detected as a cut


class _Pattern(NamedTuple):
    ratio: Fraction
    """Pictures per frame."""
    offsets: tuple[Fraction, ...]
    """For each frame, the capture time of its picture minus its own time, in frames."""


class _Proposal(NamedTuple):
    offset: Fraction
    """In seconds."""
    event: str
    crosses_cut: bool


@dataclass
class _Candidate:
    measured: MeasuredSpan
    starts_shot: bool
    is_repeat: bool = False
    proposals: list[_Proposal] = field(default_factory=list)


def remove_padding(
    spans: Iterable[MeasuredSpan], frame_rate: Fraction, ignore_overlays: bool
) -> Iterator[MeasuredSpan]:
    """Merge the periodic repeats in `spans`, stored at `frame_rate`, and set the capture times of their pictures.

    With `ignore_overlays`, a repeat may differ in a small area.
    """
    padding_patterns = _build_patterns(_list_ratios(frame_rate), _WINDOW_FRAMES)
    telecine_patterns = _build_patterns([_TELECINE_RATIO], _TELECINE_WINDOW_FRAMES)

    def flag_repeats() -> Iterator[tuple[MeasuredSpan, bool]]:
        window_length = _WINDOW_FRAMES if padding_patterns else _TELECINE_WINDOW_FRAMES
        for window, finished in iter_trailing_windows(_create_candidates(spans), window_length):
            tail = window[-_TELECINE_WINDOW_FRAMES:]
            if all(candidate.measured.span.frames[0].is_field_matched for candidate in tail):
                _match_window(tail, telecine_patterns, frame_rate, HARD_TELECINE, ignore_overlays)
            else:
                _match_window(window, padding_patterns, frame_rate, PADDING, ignore_overlays)
            if finished:
                yield _apply_proposals(finished), finished.is_repeat

    return merge_flagged_repeats(flag_repeats())


def _list_ratios(frame_rate: Fraction) -> list[Fraction]:
    """Return the pictures per frame of each capture rate that has a short period at `frame_rate`."""
    exact_ratios = (rate / frame_rate for rate in _CAPTURE_RATES)
    return [
        ratio
        for exact_ratio in exact_ratios
        if Fraction(1, _MAX_COPIES_PER_FRAME) <= (ratio := exact_ratio.limit_denominator(_MAX_PERIOD)) < 1
        and abs(ratio / exact_ratio - 1) < _RATE_TOLERANCE
    ]


def _build_patterns(ratios: Iterable[Fraction], frame_count: int) -> dict[RepeatMask, _Pattern]:
    """Return each phase of each of `ratios`. A picture first appears in the frame nearest to its capture time."""
    patterns = {}
    for ratio in ratios:
        for phase in range(ratio.denominator):
            frame_indices = range(phase, phase + frame_count)
            source_indices = [ceil((index + Fraction(1, 2)) * ratio) - 1 for index in frame_indices]
            mask = tuple(first == second for first, second in pairwise(source_indices))
            offsets = (source / ratio - index for source, index in zip(source_indices, frame_indices, strict=True))
            patterns[mask] = _Pattern(ratio, tuple(offsets))
    return patterns


def _create_candidates(spans: Iterable[MeasuredSpan]) -> Iterator[_Candidate]:
    starts_shot = True
    for measured in spans:
        yield _Candidate(measured, starts_shot)
        starts_shot = measured.span.transition is Transition.CUT


def _match_window(
    window: Sequence[_Candidate],
    patterns: dict[RepeatMask, _Pattern],
    frame_rate: Fraction,
    cadence: str,
    ignore_overlays: bool,
) -> None:
    """Update the candidates in `window` if it matches one of `patterns`."""
    differences = [candidate.measured.difference for candidate in window[:-1]]
    pattern = match_pattern([difference.peak for difference in differences], patterns)
    if not pattern and ignore_overlays:
        pattern = match_pattern([difference.trimmed_peak for difference in differences], patterns)
    if not pattern:
        return
    spans = (candidate.measured.span for candidate in window)
    durations = [span.display_interval.duration for span in spans if span.transition is not Transition.END]
    if max(*durations, 1 / frame_rate) > _MAX_DURATION_RATIO * min(*durations, 1 / frame_rate):
        return
    event = format_cadence_event(cadence, frame_rate * pattern.ratio)
    *_, second_largest, largest = sorted(difference.mean for difference in differences)
    crosses_cut = largest > _MIN_EDIT_RATIO * second_largest or any(candidate.starts_shot for candidate in window[1:])
    for index, (candidate, offset) in enumerate(zip(window, pattern.offsets, strict=True)):
        is_first_appearance = offset >= Fraction(-1, 2)
        if is_first_appearance or candidate.starts_shot:
            candidate.proposals.append(_Proposal(offset / frame_rate, event, crosses_cut))
        elif index:
            candidate.is_repeat = True


def _apply_proposals(candidate: _Candidate) -> MeasuredSpan:
    measured = candidate.measured
    # The phase can change at a cut, so a window across one counts only in a shot that is shorter than a window.
    proposals = [proposal for proposal in candidate.proposals if not proposal.crosses_cut] or candidate.proposals
    if not proposals:
        return measured
    offset = sum(proposal.offset for proposal in proposals) / Fraction(len(proposals))
    span = replace(measured.span, events=(proposals[0].event,))
    return replace(measured, span=span, capture_time=measured.capture_time + offset, has_cadence=True)
