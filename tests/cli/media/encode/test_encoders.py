"""Video encoder selection and quality settings."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch

from mvfi_cli.common.options import EncoderOptions, Options
from mvfi_cli.interpolation.job import Job
from mvfi_cli.media.encode.codecs import find_codecs, get_legacy_codec
from mvfi_cli.media.encode.containers import MP4
from mvfi_cli.media.encode.encoder_policy import EncoderPolicy
from mvfi_cli.media.encode.selection import rank_encoders
from mvfi_cli.media.frames.layout import Layout, get_planes
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_cli.media.output.plan import make_plan
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    flatten_samples,
    make_panning_frames,
    read_frame_times,
    read_frames,
    run_interpolation,
    to_video_frame,
    write_clip,
)
from tests.support.fake_model import CrossFadeModel


def build_settings(codec, **options):
    properties = VideoProperties(64, 64, Layout("yuv", 8, 1, 1))
    return codec.build_settings(
        properties, EncoderOptions(**options), Fraction(50), allow_b_frames=True, keep_captions=True
    )


def test_av1_error_increases_with_crf_over_full_range(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(2, 64, 64))
    expected = flatten_samples(read_frames(clip)[0])
    outputs = [run_interpolation(clip, tmp_path / f"{crf}.mp4", codec="av1", crf=crf).output for crf in (0, None, 60)]
    errors = [np.abs(flatten_samples(read_frames(output)[0]) - expected).mean() for output in outputs]
    assert errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize(("encoder", "crf", "expected"), [("h264", 0, "1"), ("hevc", 30.4, "30"), ("av1", 63, "252")])
def test_nvenc_uses_an_uncapped_constant_quantizer(encoder, crf, expected):
    settings = build_settings(find_codecs(f"{encoder}_nvenc")[0], crf=crf)
    assert (settings["rc"], settings["qp"]) == ("constqp", expected)


@pytest.mark.parametrize("name", ["b.mp4", "b.webm"])
def test_av1_accepts_more_than_240_fps(tmp_path, name):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(2, 64, 64), rate=250)
    assert read_frame_times(run_interpolation(clip, tmp_path / name, codec="av1").output) == [
        Fraction(index, 500) for index in range(4)
    ]


@pytest.mark.parametrize(
    ("width", "height", "frame_rate", "expected"),
    [(3840, 2160, 60, "h264"), (3840, 2160, 120, "hevc"), (1920, 1080, 240, "h264"), (1920, 1080, 480, "hevc")],
)
def test_hevc_replaces_h264_above_level_5_2(tmp_path, width, height, frame_rate, expected):
    source = Job([str(write_clip(tmp_path / "a.mp4", make_panning_frames(2)))], None, Options()).plan.source
    source = replace(source, properties=replace(source.properties, width=width, height=height))
    candidates = rank_encoders(source, MP4, EncoderOptions(), Fraction(frame_rate), EncoderPolicy())
    assert candidates[0].codec.family == expected


def test_default_settings_preserve_grain(tmp_path):
    frames = [to_video_frame(np.full((96, 128, 3), 128, np.uint8), "yuv420p") for _ in range(8)]
    rng = np.random.default_rng(0)
    for frame in frames:
        get_planes(frame)[0][:] = rng.normal(128, 2, (96, 128)).round()
    clip = write_clip(tmp_path / "a.mkv", frames)
    output_frames = read_frames(run_interpolation(clip, codec="libx264").output)[::2]
    source_grain, output_grain = (
        np.mean([cv2.Laplacian(get_planes(frame)[0].astype(np.float32), -1).std() for frame in group])
        for group in (frames, output_frames)
    )
    assert output_grain > 0.85 * source_grain


def test_legacy_settings_match_version_0_1():
    def build_legacy_settings(encoder):
        return build_settings(get_legacy_codec(find_codecs(encoder)[0]))

    common_settings = {"crf": "18", "preset": "veryfast", "a53cc": "1"}
    assert build_legacy_settings("libx264") == common_settings | {"x264-params": "stitchable=1"}
    assert build_legacy_settings("libx265") == common_settings | {"x265-params": "log-level=none:open-gop=0:info=0"}
    assert build_legacy_settings("h264_nvenc") == {"rc": "vbr", "b": "0", "cq": "19", "preset": "p4", "a53cc": "1"}


def test_job_started_with_legacy_settings_resumes_with_them(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(12))
    options = Options.from_keywords(segment_frames=4, codec="libx264")
    job = Job([str(clip)], None, options)
    job.plan = make_plan(job.plan.source, [job.plan.destination], options, EncoderPolicy(legacy=True))
    with pytest.raises(KeyboardInterrupt):
        job.run(CrossFadeModel(fail_after=9))
    report = Job([str(clip)], None, options).run(CrossFadeModel())
    assert report.resumed_frames > 0
    assert report.notes == []
    assert len(read_frames(report.output)) == 24


@pytest.mark.skipif(torch.cuda.is_available(), reason="NVENC may open")
def test_unavailable_nvenc_is_named_in_error(tmp_path):
    with pytest.raises(MvfiError, match="h264_nvenc needs an NVIDIA GPU"):
        run_interpolation(write_clip(tmp_path / "a.mp4", make_panning_frames(2)), codec="h264_nvenc")
