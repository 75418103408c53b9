"""DNxHR and ProRes round trips, MXF, and the options that configure an encoder."""

from pathlib import Path

import av
import numpy as np
import pytest

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.job import Job
from mvfi_cli.main import main
from mvfi_cli.media.encode.codecs import find_codecs
from mvfi_cli.media.encode.encoder_policy import EncoderPolicy
from mvfi_cli.media.frames.layout import Layout
from mvfi_cli.media.output.naming import list_destinations
from mvfi_cli.media.output.plan import make_plan
from tests.support.clips import (
    AudioTrack,
    flatten_samples,
    make_panning_frames,
    open_container,
    read_audio,
    read_frames,
    run_interpolation,
    write_clip,
)
from tests.support.fake_model import CrossFadeModel

FRAME_SIZE = 256, 128  # DNxHR needs at least 256x120


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clip():
    return write_clip("a.mp4", make_panning_frames(3, *FRAME_SIZE))


def write_master(name, encoder="dnxhd", profile="dnxhr_hq", pix_fmt="yuv422p", frame_count=2):
    return write_clip(
        name,
        make_panning_frames(frame_count, *FRAME_SIZE),
        codec=encoder,
        pix_fmt=pix_fmt,
        options={"profile": profile},
        tracks=[AudioTrack(frame_count / 25, "pcm_s24le")],
        prepare=lambda output, stream: output.metadata.update(timecode="01:00:00:10"),
    )


def read_video_format(path):
    with open_container(path) as container:
        decoder = container.streams.video[0].codec_context
        return decoder.codec.canonical_name, decoder.profile, decoder.pix_fmt


@pytest.mark.parametrize("suffix", [".mov", ".mxf"])
@pytest.mark.parametrize(
    ("encoder", "profile", "pix_fmt"),
    [
        ("dnxhd", "dnxhr_lb", "yuv422p"),
        ("dnxhd", "dnxhr_hq", "yuv422p"),
        ("dnxhd", "dnxhr_hqx", "yuv422p10le"),
        ("dnxhd", "dnxhr_444", "yuv444p10le"),
        ("prores_ks", "proxy", "yuv422p10le"),
        ("prores_ks", "lt", "yuv422p10le"),
        ("prores_ks", "standard", "yuv422p10le"),
        ("prores_ks", "4444xq", "yuv444p10le"),
    ],
)
def test_editing_codec_keeps_profile_container_audio_and_timecode(suffix, encoder, profile, pix_fmt):
    master = write_master(f"a{suffix}", encoder, profile, pix_fmt)
    report = run_interpolation(master)
    assert (report.output, report.notes) == (f"a.x2{suffix}", [])
    assert read_video_format(report.output) == read_video_format(master)
    assert len(read_frames(report.output)) == 4
    assert np.array_equal(read_audio(report.output)[1], read_audio(master)[1])
    with open_container(report.output) as container:
        assert container.streams.audio[0].codec_context.name == "pcm_s24le"
        assert (container.metadata | container.streams.video[0].metadata)["timecode"] == "01:00:00:20"


def test_loss_of_an_editing_codec_is_reported():
    assert "DNxHR HQ cannot be kept in MP4 as h264" in run_interpolation(write_master("a.mov"), "b.mp4").notes


@pytest.mark.parametrize(("start", "seconds"), [(0, 0.04), (0.06, 0.04), (0, 1)])
def test_mxf_keeps_every_frame_and_the_audio_offset(start, seconds):
    tracks = [AudioTrack(seconds, "flac", start)]
    source = write_clip("a.mkv", make_panning_frames(4, *FRAME_SIZE), tracks=tracks)
    output = run_interpolation(source, "b.mxf").output
    _, samples, sample_rate = read_audio(output)
    assert len(read_frames(output)) == 8
    assert len(samples) / sample_rate == pytest.approx(0.16, abs=0.02)
    assert np.flatnonzero(samples)[0] / sample_rate == pytest.approx(start, abs=0.002)


@pytest.mark.parametrize(
    ("options", "expected_name", "expected_format"),
    [
        ({"codec": "dnxhr"}, "a.x2.mov", ("dnxhd", "DNXHR HQ", "yuv422p")),
        ({"codec": "dnxhr", "profile": "HQX"}, "a.x2.mov", ("dnxhd", "DNXHR HQX", "yuv422p10le")),
        ({"codec": "prores_aw", "profile": "lt"}, "a.x2.mov", ("prores", "LT", "yuv422p10le")),
        ({"profile": "high10"}, "a.x2.mp4", ("h264", "High 10", "yuv420p10le")),
        ({"pix_fmt": "yuv422p"}, "a.x2.mp4", ("h264", "High 4:2:2", "yuv422p")),
        ({"encoder_options": {"profile": "main"}}, "a.x2.mp4", ("h264", "Main", "yuv420p")),
        ({"codec": "mpeg4"}, "a.x2.mp4", ("mpeg4", "Simple Profile", "yuv420p")),
        ({"codec": "utvideo", "lossless": True}, "a.x2.avi", ("utvideo", None, "yuv420p")),
    ],
)
def test_options_select_the_output_format(clip, options, expected_name, expected_format):
    assert run_interpolation(clip, **options).output == expected_name
    assert read_video_format(expected_name) == expected_format


@pytest.mark.parametrize("options", [{"codec": "mpeg4"}, {"codec": "libx264", "pix_fmt": "nv12"}])
def test_other_encoders_and_semiplanar_input_keep_the_source_frames(clip, options):
    output_frames = read_frames(run_interpolation(clip, segment_frames=2, **options).output)
    for actual, expected in zip(output_frames[::2], read_frames(clip), strict=True):
        assert np.abs(flatten_samples(actual) - flatten_samples(expected)).mean() < 3


@pytest.mark.parametrize("encoder", ["h264_qsv", "hevc_amf", "h264_videotoolbox"])
def test_hardware_encoder_accepts_420_frames(encoder):
    if encoder not in av.codecs_available:
        pytest.skip(f"this PyAV has no {encoder}")
    (codec,) = find_codecs(encoder)
    assert codec.is_hardware
    assert Layout("yuv", 8, 1, 1) in codec.get_formats_by_layout()


def test_bit_rate_determines_the_file_size():
    source = write_clip("a.mkv", make_panning_frames(12, *FRAME_SIZE))
    sizes = [
        Path(run_interpolation(source, f"{rate}.mp4", bitrate=rate).output).stat().st_size for rate in ("50k", "2M")
    ]
    assert 3 * sizes[0] < sizes[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--codec aac", "--codec must be"),
        ("--profile hq", "--profile for h264 must be one of baseline"),
        ("--pix-fmt yuv999", "'yuv999'"),
        ("--codec prores --pix-fmt yuv420p", "--pix-fmt for prores must be one of yuv422p10le"),
        ("--codec dnxhr --pix-fmt yuv422p10le --profile lb", "with --profile lb,"),
        ("--bitrate fast", "--bitrate must be"),
        ("--bitrate 1M --crf 20", "only one of"),
        ("--encoder-option tune", "KEY=VALUE"),
        ("--encoder-option tunee=film", "did you mean tune?"),
        ("--encoder-option refs=2 --encoder-option g=many", "with --encoder-option g=many,"),
    ],
)
def test_invalid_value_is_named_before_any_work(clip, capfd, arguments, message):
    capfd.readouterr()
    assert main(["interpolate", str(clip), *arguments.split()]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert list(Path().iterdir()) == [clip]


@pytest.mark.parametrize(("name", "end", "expected_name"), [("a.mxf", None, "a.x2.mkv"), ("a.mov", "0.4", "a.x2.mov")])
def test_job_of_version_0_1_finishes_with_its_name_and_codec(name, end, expected_name):
    write_master(name, frame_count=12)
    options = Options.from_keywords(segment_frames=4, end=end)
    job = Job([name], None, options)
    destinations = list_destinations(job.plan.source, None, options, legacy=True)
    job.plan = make_plan(job.plan.source, destinations, options, EncoderPolicy(legacy=True))
    with pytest.raises(KeyboardInterrupt):
        job.run(CrossFadeModel(fail_after=8))
    report = Job([name], None, options).run(CrossFadeModel())
    assert (report.output, report.encoder) == (expected_name, "libx264")
    assert report.resumed_frames > 0
