"""Output frame times, timestamp repair and timecode conversion."""

from fractions import Fraction as F
from itertools import accumulate, pairwise
from math import ceil

import hypothesis
import pytest
from hypothesis import strategies as st

from mvfi_cli.common.timeline import Interval, Timeline
from mvfi_cli.media.decode.video.timestamps import repair_timestamps
from mvfi_cli.media.mux.tags import convert_timecode

PROPERTY_SETTINGS = hypothesis.settings(max_examples=60)
DURATIONS = st.lists(st.integers(1, 300).map(lambda milliseconds: F(milliseconds, 1000)), min_size=1, max_size=20)
ORIGINS = st.integers(-1000, 100_000).map(lambda milliseconds: F(milliseconds, 1000))
RATES = st.sampled_from([F(12), F(25), F(60), F(60000, 1001), F(144)])


def list_output_intervals(times, frame_duration=None, factor=2, start=None, stop=None):
    """Return the output intervals for source frames with the boundaries `times`."""
    timeline = Timeline(times[0], times[0] if start is None else start, stop, frame_duration, factor, F(1), F(1, 1000))
    frames = [Interval(*pair) for pair in pairwise(times)]
    return [interval for frame in frames for interval in timeline.iter_output_intervals(frame, frame)]


@PROPERTY_SETTINGS
@hypothesis.given(ORIGINS, DURATIONS, st.integers(2, 9))
def test_factor_preserves_source_times_and_duration(origin, durations, factor):
    times = list(accumulate(durations, initial=origin))
    intervals = list_output_intervals(times, factor=factor)
    assert len(intervals) == factor * len(durations)
    assert [interval.start for interval in intervals[::factor]] == times[:-1]
    assert all(first.end == second.start for first, second in pairwise(intervals))
    assert intervals[-1].end == times[-1]


@PROPERTY_SETTINGS
@hypothesis.given(ORIGINS, DURATIONS, RATES)
def test_constant_rate_gives_exact_times_for_any_source(origin, durations, rate):
    intervals = list_output_intervals(list(accumulate(durations, initial=origin)), frame_duration=1 / rate)
    expected = [origin + index / rate for index in range(ceil(sum(durations) * rate))]
    assert [interval.start for interval in intervals] == expected


@PROPERTY_SETTINGS
@hypothesis.given(ORIGINS, DURATIONS, st.none() | RATES, st.fractions(0, 1))
def test_two_ranges_concatenate_to_the_full_timeline(origin, durations, rate, split_fraction):
    times = list(accumulate(durations, initial=origin))
    frame_duration = 1 / rate if rate else None
    split_time = origin + split_fraction * sum(durations)
    first_range = list_output_intervals(times, frame_duration, stop=split_time)
    second_range = list_output_intervals(times, frame_duration, start=split_time)
    assert first_range + second_range == list_output_intervals(times, frame_duration)


@pytest.mark.parametrize("rate", [F(48000, 1001), F(60), F(60000, 1001)])
def test_pts_do_not_drift_over_three_hours(rate):
    source_duration = F(1001, 24000)
    frame_count = 3 * 3600 * 24000 // 1001
    timeline = Timeline(F(0), F(0), None, 1 / rate, 2, F(1), 1 / rate)
    for index in [*range(0, frame_count, 97), frame_count - 1]:
        frame = Interval(index * source_duration, (index + 1) * source_duration)
        actual = [timeline.compute_pts(interval.start) for interval in timeline.iter_output_intervals(frame, frame)]
        assert actual == list(range(ceil(frame.start * rate), ceil(frame.end * rate)))


def test_fields_partition_the_output_times_of_their_frame():
    timeline = Timeline(F(0), F(0), None, None, 3, F(1), F(1))
    frame = Interval(F(0), F(6))
    fields = Interval(F(0), F(3)), Interval(F(3), F(6))
    starts = [[interval.start for interval in timeline.iter_output_intervals(field, frame)] for field in fields]
    assert starts == [[0, 2], [4]]


def list_repaired_times(timestamps):
    entries = [(None if timestamp is None else F(timestamp), index) for index, timestamp in enumerate(timestamps)]
    times, indices = zip(*repair_timestamps(entries, F(1), lookahead=8), strict=True)
    assert list(indices) == list(range(len(timestamps)))
    return list(times)


@PROPERTY_SETTINGS
@hypothesis.given(st.lists(st.none() | st.integers(-20, 60), min_size=1, max_size=40))
def test_repair_timestamps_returns_strictly_increasing_times(timestamps):
    assert all(first < second for first, second in pairwise(list_repaired_times(timestamps)))


@PROPERTY_SETTINGS
@hypothesis.given(ORIGINS, DURATIONS)
def test_repair_timestamps_preserves_valid_pts(origin, durations):
    times = list(accumulate(durations, initial=origin))
    assert list_repaired_times(times) == times


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([0, 3, 2, 4, 1, 7, 6, 8, 5], range(9)),
        ([None, None, None], range(3)),
        ([None, 1, None, None, 4], range(5)),
        ([0, 1, 1, 3], range(4)),
        ([0, 1, 1, 2, 3], [0, 1, 1.5, 2, 3]),
        ([0, 1, 9000, 3, 4, 5, 6, 7], range(8)),
    ],
)
def test_repair_timestamps_corrects_invalid_pts_without_drift(timestamps, expected):
    assert list_repaired_times(timestamps) == list(expected)


@pytest.mark.parametrize(
    ("timecode", "rate", "offset_seconds", "expected"),
    [
        ("01:00:00:12", F(25), 0, "01:00:00:24"),
        ("01:00:59:12", F(25), 2, "01:01:01:24"),
        ("00:01:00;02", F(30000, 1001), 0, "00:01:00;04"),
        ("00:00:59;29", F(30000, 1001), F(1001, 30000), "00:01:00;04"),
        ("10:10:00;00", F(30000, 1001), 0, "10:10:00;00"),
    ],
)
def test_convert_timecode_preserves_time_when_rate_doubles(timecode, rate, offset_seconds, expected):
    assert convert_timecode(timecode, rate, 2 * rate, F(offset_seconds)) == expected
