"""Segmented rendering, and resuming after an interruption."""

import errno
import json
import os
import pickle
import shutil
import weakref

import pytest

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.job import Job
from mvfi_cli.interpolation.segments import write_segments
from mvfi_cli.media.output import writer
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    AudioTrack,
    are_frames_equal,
    make_panning_frames,
    read_frame_times,
    read_frames,
    read_packet_times,
    run_interpolation,
    write_clip,
)
from tests.support.fake_model import CrossFadeModel, CurvedMotionModel


def make_multishot_frames():
    """Return three shots whose frames occur once, twice and three times. Some cuts and repeats span two segments."""
    return [
        frame
        for seed, (frame_count, repeat_count) in enumerate([(30, 1), (15, 2), (12, 3)])
        for frame in make_panning_frames(frame_count, seed=seed)
        for _ in range(repeat_count)
    ]


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "a.mp4", make_multishot_frames(), tracks=[AudioTrack(3.84)], gop_size=12)


def interrupt_job(clip, fail_after=30, output=None, **options):
    """Interrupt a job with 20-frame segments after `fail_after` interpolated frames, and return its work directory."""
    with pytest.raises(KeyboardInterrupt):
        run_interpolation(clip, output, CurvedMotionModel(fail_after=fail_after), segment_frames=20, **options)
    (work_directory,) = clip.parent.glob(".*.mvfi")
    return work_directory


def read_file_contents(directory):
    return [path.read_bytes() for path in sorted(directory.iterdir())]


@pytest.mark.parametrize(
    "options", [{}, {"dedup": True}, {"fps": "60000/1001", "loop": True}, {"slow": True, "start": 0.3}]
)
def test_resumed_job_equals_uninterrupted_job(clip, tmp_path, options):
    options = options | {"lossless": True}
    reference = run_interpolation(clip, tmp_path / "reference.mp4", CurvedMotionModel(), **options)
    output = tmp_path / "b.mp4"
    for _ in range(2):
        interrupt_job(clip, 21, output, **options)
        assert not output.exists()
    resumed = run_interpolation(clip, output, CurvedMotionModel(), segment_frames=20, **options)
    assert resumed.resumed_frames >= 40
    assert (resumed.frames, resumed.cuts) == (reference.frames, reference.cuts)
    assert read_frame_times(output) == read_frame_times(reference.output)
    assert read_packet_times(output, audio=0) == read_packet_times(reference.output, audio=0)
    assert are_frames_equal(read_frames(output), read_frames(reference.output))
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.ts", {"options": {"x264-params": "open-gop=1:keyint=12"}}),
        ("a.h264", {}),
        ("a.mkv", {"times": [index / 25 + 0.01 * (index % 3) + (4 if index > 50 else 0) for index in range(97)]}),
        ("a.y4m", {"field_order": 2}),
    ],
)
def test_independent_segments_equal_sequential_segments(tmp_path, name, settings):
    clip = write_clip(tmp_path / name, make_multishot_frames(), **settings)
    options = Options.from_keywords(factor=4, lossless=True, dedup=True, codec="ffv1", segment_frames=36)
    plan = Job([str(clip)], str(tmp_path / "b.mkv"), options).plan
    segment_count = len(plan.timing.segment_starts)
    sequential_directory = tmp_path / "sequential"
    sequential_directory.mkdir()
    independent_directory = tmp_path / "independent"
    independent_directory.mkdir()
    write_segments(plan, CurvedMotionModel(), sequential_directory, range(segment_count), lambda: None)
    for index in reversed(range(segment_count)):
        plan_copy = pickle.loads(pickle.dumps(plan))
        write_segments(plan_copy, CurvedMotionModel(), independent_directory, range(index, index + 1), lambda: None)
    assert segment_count > 8
    assert read_file_contents(independent_directory) == read_file_contents(sequential_directory)


def test_interruption_loses_only_the_current_segment(clip):
    interrupt_job(clip, fail_after=25)  # within the third segment
    model = CurvedMotionModel()
    report = run_interpolation(clip, model=model, segment_frames=20)
    assert (report.resumed_frames, len(model.render_calls)) == (40, report.interpolated_frames - 20)


@pytest.mark.parametrize("change", ["input", "model", "options"])
def test_changed_job_does_not_resume(clip, change):
    interrupt_job(clip)
    if change == "input":
        status = clip.stat()
        write_clip(clip, make_multishot_frames()[::-1], gop_size=12)
        os.utime(clip, ns=(status.st_atime_ns, status.st_mtime_ns))
    model = CurvedMotionModel(fingerprint="1" if change == "model" else "0")
    report = run_interpolation(clip, model=model, segment_frames=20, dedup=change == "options")
    assert report.resumed_frames == 0
    assert "starts from the beginning" in report.notes[0]


def test_run_with_other_options_keeps_saved_segments(clip):
    interrupt_job(clip)
    interrupt_job(clip, fail_after=0, crf=30)
    assert run_interpolation(clip, model=CurvedMotionModel(), segment_frames=20).resumed_frames


def test_moved_job_reencodes_corrupt_segment(clip, tmp_path_factory):
    first_segment = min(interrupt_job(clip).glob("*/*.packets"))
    first_segment.write_bytes(first_segment.read_bytes()[:-1] + b"?")
    new_directory = shutil.copytree(clip.parent, tmp_path_factory.mktemp("disk") / "job", copy_function=shutil.copy)
    report = run_interpolation(new_directory / clip.name, model=CurvedMotionModel(), segment_frames=20)
    assert (report.resumed_frames, len(read_frames(report.output))) == (40, 192)


def test_job_with_newer_format_is_rejected_and_kept(clip):
    work_directory = interrupt_job(clip)
    (work_directory / "state.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(MvfiError, match="newer mvfi"):
        run_interpolation(clip)
    assert list(work_directory.glob("*/*.packets"))


@pytest.mark.parametrize(
    ("target", "attribute", "expected_frames"), [(SegmentFile, "write_packets", 40), (writer, "mux_streams", 192)]
)
def test_full_disk_is_reported_and_keeps_finished_segments(clip, monkeypatch, target, attribute, expected_frames):
    write_packets = SegmentFile.write_packets

    def simulate_full_disk(*arguments):
        if target is SegmentFile and arguments[0].index < 2:
            return write_packets(*arguments)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(MvfiError, match="No space left"):
        patch.setattr(target, attribute, simulate_full_disk)
        run_interpolation(clip, segment_frames=20)
    assert not clip.with_name("a.x2.mp4").exists()
    assert run_interpolation(clip, segment_frames=20).resumed_frames == expected_frames


def test_concurrent_run_with_same_output_is_rejected(clip):
    errors = []

    def start_concurrent_run(completed, total):
        if completed == 5:
            with pytest.raises(MvfiError, match="another run") as error:
                run_interpolation(clip, overwrite=True)
            errors.append(error)

    assert len(read_frames(run_interpolation(clip, on_progress=start_concurrent_run).output)) == 192
    assert len(errors) == 1


def test_file_created_during_the_run_is_not_replaced(clip):
    output = clip.with_name("b.mp4")
    with pytest.raises(MvfiError, match="exists"):
        run_interpolation(clip, output, on_progress=lambda completed, _: completed == 5 and output.write_text("other"))
    assert output.read_text() == "other"


def test_renderer_releases_prepared_frames(tmp_path):
    live_frames = weakref.WeakSet()
    live_counts = []

    class TrackingModel(CrossFadeModel):
        def prepare_frame(self, pixels):
            live_frames.add(pixels)
            live_counts.append(len(live_frames))
            return pixels

    run_interpolation(write_clip(tmp_path / "a.mkv", make_panning_frames(100)), model=TrackingModel())
    assert max(live_counts) == 3
