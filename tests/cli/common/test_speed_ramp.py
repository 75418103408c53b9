"""Properties of the timeline under speed ramps, for sources with holds."""

from dataclasses import replace
from fractions import Fraction as F
from itertools import accumulate, pairwise
from math import ceil

import hypothesis
from hypothesis import strategies as st

from mvfi_cli.common.speed_ramp import SpeedPoint, SpeedRamp
from mvfi_cli.common.timeline import Interval, Timeline
from mvfi_cli.media.mux.stream_copier import Retiming

THREE_HOURS = 3 * 3600
NANOSECOND = F(1, 10**9)
SPEEDS = st.sampled_from([F(1, 8), F(1, 3), F(2, 5), F(1), F(3, 2), F(16)])
EXTREME_SPEEDS = SPEEDS | st.sampled_from([F(1, 128), F(128)])
RATES = st.sampled_from([F(12), F(24000, 1001), F(25), F(60000, 1001)])
HOLD_DURATION = F(3, 4)
DURATIONS = st.lists(st.sampled_from([F(1, 60), F(1001, 24000), F(1, 25), HOLD_DURATION]), min_size=1, max_size=12)
ORIGINS = st.integers(-500, 1500).map(lambda milliseconds: F(milliseconds, 1000))


def generate_ramps(max_seconds, speeds=SPEEDS):
    """Return a strategy for ramps. Points may share a time, which is a step in speed."""
    points = st.builds(SpeedPoint, st.integers(0, 70).map(lambda index: F(index * max_seconds, 70)), speeds)
    return st.lists(points, min_size=2, max_size=8).map(lambda drawn: SpeedRamp(sorted(drawn, key=lambda p: p.time)))


def create_timeline(origin, rate, ramp):
    return Timeline(origin, origin, None, 1 / rate, 1, F(1), 1 / rate, ramp)


def list_output_intervals(timeline, times):
    frames = [Interval(*pair) for pair in pairwise(times)]
    return [interval for frame in frames for interval in timeline.iter_output_intervals(frame, frame)]


def compute_expected_duration(ramp):
    """Return the playback seconds from the first point to the last: each section plays at its mean speed."""
    return sum(
        (second.time - first.time) / ((first.speed + second.speed) / 2) for first, second in pairwise(ramp.points)
    )


@hypothesis.given(ORIGINS, DURATIONS, RATES, generate_ramps(3))
def test_output_frames_are_monotonic_contiguous_and_cover_the_source(origin, durations, rate, ramp):
    times = list(accumulate(durations, initial=origin))
    timeline = create_timeline(origin, rate, ramp)
    intervals = list_output_intervals(timeline, times)
    assert intervals[0].start == origin
    assert all(first.start < first.end == second.start for first, second in pairwise(intervals))
    assert intervals[-1].start < times[-1] <= intervals[-1].end
    assert [timeline.compute_pts(interval.start) for interval in intervals] == list(range(len(intervals)))


@hypothesis.given(DURATIONS, RATES, st.lists(SPEEDS, min_size=2, max_size=5))
def test_frame_count_is_exact_for_any_source_intervals(durations, rate, speeds):
    times = list(accumulate(durations, initial=F(0)))
    ramp = SpeedRamp([SpeedPoint(times[-1] * index / (len(speeds) - 1), speed) for index, speed in enumerate(speeds)])
    intervals = list_output_intervals(create_timeline(F(0), rate, ramp), times)
    assert len(intervals) == ceil(compute_expected_duration(ramp) * rate)


@hypothesis.given(ORIGINS, DURATIONS, RATES, generate_ramps(3), st.fractions(0, 1))
def test_two_ranges_concatenate_to_the_full_timeline(origin, durations, rate, ramp, split_fraction):
    times = list(accumulate(durations, initial=origin))
    timeline = create_timeline(origin, rate, ramp)
    split_time = origin + split_fraction * sum(durations)
    first_range = list_output_intervals(replace(timeline, stop=split_time), times)
    second_range = list_output_intervals(replace(timeline, start=split_time), times)
    assert first_range + second_range == list_output_intervals(timeline, times)


@hypothesis.given(
    RATES, generate_ramps(THREE_HOURS, EXTREME_SPEEDS), st.lists(st.fractions(0, 1), min_size=20, max_size=20)
)
def test_video_and_tracks_do_not_drift_over_three_hours(rate, ramp, positions):
    ramp = SpeedRamp([SpeedPoint(F(0), F(1)), *ramp.points, SpeedPoint(F(THREE_HOURS), F(1, 8))])
    timeline = create_timeline(F(0), rate, ramp)
    retiming = Retiming(F(0), F(1), False, None, ramp)
    frame_count = timeline.count_frames_before(F(THREE_HOURS))
    assert retiming.to_output_time(F(THREE_HOURS)) == compute_expected_duration(ramp)
    assert frame_count == ceil(compute_expected_duration(ramp) * rate)
    for index in [frame_count - 1, *(int(position * frame_count) for position in positions)]:
        time = timeline.compute_frame_time(index)
        assert timeline.compute_pts(time) == timeline.count_frames_before(time) == index
        assert abs(retiming.to_output_time(time) - index / rate) < 100 * NANOSECOND


@hypothesis.given(EXTREME_SPEEDS, EXTREME_SPEEDS)
def test_speed_is_eased_between_points_and_constant_outside(first_speed, second_speed):
    ramp = SpeedRamp([SpeedPoint(F(1), first_speed), SpeedPoint(F(3), second_speed)])
    step = compute_expected_duration(ramp) / 100
    times = [ramp.to_source_time(index * step) for index in range(-1, 102)]
    speeds = [(second - first) / step for first, second in pairwise(times)]
    assert (speeds[0], speeds[-1]) == (first_speed, second_speed)
    assert speeds == sorted(speeds, reverse=first_speed > second_speed)
    max_initial_change = abs(second_speed - first_speed) / 1000  # a linear ramp changes five times as much
    assert max(abs(speeds[1] - speeds[0]), abs(speeds[-1] - speeds[-2])) <= max_initial_change
