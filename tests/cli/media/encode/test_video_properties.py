"""The output preserves the input's pixel format, color tags, size, orientation and field order."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from mvfi_cli.media.decode.video.source import decode_stream
from mvfi_cli.media.frames.layout import get_planes
from mvfi_cli.media.frames.libav import read_side_data
from mvfi_cli.media.frames.properties import read_video_properties
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    add_alpha_channel,
    are_frames_equal,
    flatten_samples,
    make_noise_frame,
    make_panning_frames,
    open_container,
    read_frame_times,
    read_frames,
    run_interpolation,
    to_video_frame,
    write_clip,
)
from tests.support.fake_model import CrossFadeModel
from tests.support.hdr import BT2020_PQ, HDR10, write_hdr10_clip


def get_color_tags(frame):
    return {key: getattr(frame, key) for key in BT2020_PQ}


def compute_mean_error(actual_frame, expected_frame):
    return np.abs(flatten_samples(actual_frame) - flatten_samples(expected_frame)).mean()


def read_display_matrix(path):
    return struct.unpack("9i", read_side_data(read_frames(path)[0])["DISPLAYMATRIX"])


def read_frames_with_alpha(path):
    return [decoded.frame for decoded in decode_stream(path, 0, is_truncated=False)]


@pytest.mark.parametrize(
    "pix_fmt",
    ["yuv420p", "yuv411p", "yuv440p", "yuv422p10le", "yuv444p16le", "gray", "gray16le", "gbrp12le", "yuva420p"],
)
def test_static_clip_is_bit_identical(tmp_path, pix_fmt):
    clip = write_clip(tmp_path / "a.mkv", [make_noise_frame(pix_fmt, 37, 23) for _ in range(3)], pix_fmt=pix_fmt)
    model = CrossFadeModel()
    report = run_interpolation(clip, model=model, lossless=True)
    assert are_frames_equal(read_frames(report.output), read_frames(clip) * 2)
    assert model.prepare_count == 0


@pytest.mark.parametrize(
    ("name", "pix_fmt"),
    [
        *[("b.mp4", pix_fmt) for pix_fmt in ("yuv420p", "yuv444p10le", "yuv420p12le", "bgr0")],
        *[("b.mkv", pix_fmt) for pix_fmt in ("bgr0", "bgra")],
        ("b.webm", "yuv420p"),
        ("b.y4m", "yuv422p10le"),
        ("b.mov", "bgra"),
        ("b.avi", "yuv420p"),
        ("b.ts", "yuv420p"),
    ],
)
def test_lossless_preserves_source_frames_in_each_container(tmp_path, name, pix_fmt):
    clip = write_clip(tmp_path / "a.mkv", add_alpha_channel(make_panning_frames(3)), pix_fmt=pix_fmt)
    report = run_interpolation(clip, tmp_path / name, lossless=True)
    assert are_frames_equal(read_frames(report.output)[::2], read_frames(clip))


def test_lossless_rejects_container_without_alpha(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", add_alpha_channel(make_panning_frames(2)), pix_fmt="yuva420p")
    with pytest.raises(MvfiError, match="without loss in MP4"):
        run_interpolation(clip, tmp_path / "b.mp4", lossless=True)


def test_gray_clip_keeps_constant_brightness_and_neutral_chroma(tmp_path):
    gray_frames = [frame[..., :1].repeat(3, -1) for frame in make_panning_frames(4, 256, 16)]
    clip = write_clip(tmp_path / "a.mkv", gray_frames)
    output_frames = read_frames(run_interpolation(clip, lossless=True).output)
    assert np.ptp([get_planes(frame)[0].mean() for frame in output_frames]) < 0.3
    assert all((plane == 128).all() for frame in output_frames for plane in get_planes(frame)[1:])


@pytest.mark.parametrize(("name", "codec"), [("b.mp4", None), ("b.mkv", "h264"), ("b.webm", None), ("b.mp4", "av1")])
def test_hdr10_is_preserved(tmp_path, name, codec):
    report = run_interpolation(write_hdr10_clip(tmp_path / "a.mp4", 3), tmp_path / name, codec=codec)
    frame = read_frames(report.output)[0]
    assert (frame.format.name, get_color_tags(frame), report.notes) == ("yuv420p10le", BT2020_PQ, [])
    hdr = read_video_properties(frame, None).hdr
    assert hdr.light_level == HDR10.light_level
    assert list(map(float, hdr.mastering_display)) == pytest.approx(list(map(float, HDR10.mastering_display)), abs=1e-4)


def test_hlg_is_encoded_as_hevc_with_hvc1_tag(tmp_path):
    hlg_tags = BT2020_PQ | {"color_trc": 18}
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(3, 64, 64), pix_fmt="yuv420p10le", **hlg_tags)
    with open_container(run_interpolation(clip, tmp_path / "b.mov").output) as container:
        assert container.streams.video[0].codec_context.codec_tag == "hvc1"
        assert get_color_tags(next(container.decode(video=0))) == hlg_tags


@pytest.mark.parametrize("lossless", [False, True])
def test_mjpeg_input_stays_full_range_and_is_not_all_intra(tmp_path, lossless):
    clip = write_clip(tmp_path / "a.avi", make_panning_frames(6), codec="mjpeg", pix_fmt="yuvj422p")
    output_frames = read_frames(run_interpolation(clip, lossless=lossless).output)
    assert output_frames[0].color_range == 2
    assert sum(frame.key_frame for frame in output_frames) == 1
    assert compute_mean_error(output_frames[0], read_frames(clip)[0]) <= (0 if lossless else 4)


@pytest.mark.parametrize("size", [(33, 17), (2, 2), (1, 1), (3, 200)])
@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.mov"])
def test_odd_and_tiny_sizes_are_preserved(tmp_path, size, name):
    clip = write_clip(tmp_path / "a.y4m", make_panning_frames(3, *size))
    output_frames = read_frames(run_interpolation(clip, tmp_path / name).output)
    assert [(frame.width, frame.height) for frame in output_frames] == [size] * 6


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
def test_display_matrix_and_aspect_ratio_are_copied(tmp_path, name):
    def set_orientation(output, stream):
        stream.set_display_rotation(90, hflip=True)

    frames = make_panning_frames(3)
    clip = write_clip(tmp_path / "a.mp4", frames, prepare=set_orientation, sample_aspect_ratio=Fraction(4, 3))
    output = run_interpolation(clip, tmp_path / name).output
    assert read_display_matrix(output)[:6] == read_display_matrix(clip)[:6]
    assert read_frames(output)[0].width == 64
    with open_container(output) as container:
        aspect_ratio = container.streams.video[0].sample_aspect_ratio
        assert (aspect_ratio.numerator, aspect_ratio.denominator) == (4, 3)


@pytest.mark.parametrize("name", ["b.y4m", "b.webm"])
def test_aspect_ratio_is_stored_in_container_if_codec_lacks_it(tmp_path, name):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(2), sample_aspect_ratio=Fraction(4, 3))
    report = run_interpolation(clip, tmp_path / name)
    assert report.notes == []
    with open_container(report.output) as container:
        assert float(container.streams.video[0].sample_aspect_ratio) == pytest.approx(4 / 3, rel=0.01)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_pixels_are_rotated_if_container_has_no_display_matrix(tmp_path, degrees, is_mirrored):
    def set_orientation(output, stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    frames = make_panning_frames(2)
    clip = write_clip(tmp_path / "a.mov", frames, codec="png", pix_fmt="rgb24", prepare=set_orientation)
    expected = np.rot90(frames[0], degrees // 90)
    actual = read_frames(run_interpolation(clip, tmp_path / "b.apng").output)[0].to_ndarray(format="rgb24")
    assert np.array_equal(actual, expected[:, ::-1] if is_mirrored else expected)


@pytest.mark.parametrize("is_top_field_first", [True, False])
def test_interlaced_input_yields_one_frame_per_field(tmp_path, is_top_field_first):
    images = make_panning_frames(8, speed=3)
    progressive_frames = [to_video_frame(image, "yuv422p") for image in images]
    interlaced_frames = [to_video_frame(image, "yuv422p") for image in images[::2]]
    second_field = slice(1, None, 2) if is_top_field_first else slice(0, None, 2)
    for interlaced_frame, next_frame in zip(interlaced_frames, progressive_frames[1::2], strict=True):
        for plane, next_plane in zip(get_planes(interlaced_frame), get_planes(next_frame), strict=True):
            plane[second_field] = next_plane[second_field]
    field_order = 2 if is_top_field_first else 3
    clip = write_clip(tmp_path / "a.y4m", interlaced_frames, pix_fmt="yuv422p", field_order=field_order)

    x2_report = run_interpolation(clip, tmp_path / "b.mkv", lossless=True)
    x2_frames = read_frames(x2_report.output)
    assert (x2_report.frames, x2_report.interpolated_frames) == (8, 0)
    assert not x2_frames[0].interlaced_frame
    for actual, expected in zip(x2_frames[1::2], progressive_frames[1::2], strict=True):
        assert np.array_equal(get_planes(actual)[0][second_field], get_planes(expected)[0][second_field])
    assert max(map(compute_mean_error, x2_frames, progressive_frames)) < 3

    x4_report = run_interpolation(clip, tmp_path / "c.mkv", factor=4, lossless=True)
    assert are_frames_equal(read_frames(x4_report.output)[::2], x2_frames)
    assert read_frame_times(x4_report.output) == [Fraction(index, 100) for index in range(16)]


def test_changing_frame_size_is_scaled_and_padded(tmp_path):
    sizes = [(64, 48), (128, 96), (24, 48)]
    parts = [write_clip(tmp_path / f"{index}.h264", make_panning_frames(4, *size)) for index, size in enumerate(sizes)]
    clip = tmp_path / "a.h264"
    clip.write_bytes(b"".join(part.read_bytes() for part in parts))
    report = run_interpolation(clip, lossless=True)
    output_frames = read_frames(report.output)
    assert [(frame.width, frame.height) for frame in output_frames] == [(128, 96)] * 24
    assert (get_planes(output_frames[-1])[0][:, :20] == 16).all()
    assert "changes its size" in report.notes[0]


def test_alpha_is_interpolated_in_webm(tmp_path):
    frames = add_alpha_channel(make_panning_frames(4))
    clip = write_clip(tmp_path / "a.webm", frames, pix_fmt="yuva420p", options={"lossless": "1"})
    report = run_interpolation(clip, lossless=True, segment_frames=4)
    output_frames = read_frames_with_alpha(tmp_path / "a.x2.webm")
    assert (len(output_frames), report.notes) == (8, [])
    assert are_frames_equal(output_frames[::2], read_frames_with_alpha(clip))
    assert get_planes(output_frames[5])[3][[0, 12, 20, 40], 0].tolist() == pytest.approx([0, 128, 255, 128], abs=1)


def test_unsupported_alpha_is_reported_and_composited_over_black(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", add_alpha_channel(make_panning_frames(2)), pix_fmt="yuva420p")
    report = run_interpolation(clip, tmp_path / "b.mp4")
    assert report.notes == ["transparency cannot be kept in MP4 as h264"]
    assert read_frames(report.output)[0].to_ndarray(format="rgb24")[:4].mean() < 8


@pytest.mark.parametrize("width", [64, 33])
def test_compare_repeats_source_frame_in_left_half(tmp_path, width):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(3, width))
    report = run_interpolation(clip, compare=True, lossless=True)
    first_luma, second_luma = (get_planes(frame)[0].astype(int) for frame in read_frames(clip)[:2])
    left_half, right_half = np.hsplit(get_planes(read_frames(report.output)[1])[0], 2)
    assert report.output.endswith("a.x2.compare.mkv")
    assert np.array_equal(left_half, first_luma)
    assert np.abs(right_half - (first_luma + second_luma) / 2).max() <= 0.5


@pytest.mark.parametrize(
    ("codec", "expected_name"),
    [("h264", "h264"), ("h265", "hevc"), ("av1", "av1"), ("vp9", "vp9"), ("prores", "prores")],
)
def test_segments_of_each_codec_are_concatenated(tmp_path, codec, expected_name):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(24, 64, 64))
    output = tmp_path / ("b.mov" if codec == "prores" else "b.mp4")
    run_interpolation(clip, output, codec=codec, segment_frames=16)
    with open_container(output) as container:
        assert container.streams.video[0].codec_context.codec.canonical_name == expected_name
        assert container.duration == 960_000
    assert read_frame_times(output) == [Fraction(index, 50) for index in range(48)]
    output_frames = [frame.reformat(format="yuv420p") for frame in read_frames(output)]
    assert max(map(compute_mean_error, output_frames[::2], read_frames(clip))) < 5


def test_crf_and_preset_are_passed_to_encoder(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(3))
    run_interpolation(clip, tmp_path / "b.mp4", codec="libx264", crf=33.5, preset="ultrafast")
    content = (tmp_path / "b.mp4").read_bytes()  # x264 writes its settings into the bitstream
    assert b"crf=33.5" in content
    assert b"subme=0" in content


def test_frame_size_above_limit_is_rejected(tmp_path):
    clip = write_clip(tmp_path / "a.y4m", [av.VideoFrame(16386, 2, "yuv420p")])
    with pytest.raises(MvfiError, match="16386x2; the limit"):
        run_interpolation(clip)


@pytest.mark.parametrize("has_interlaced_overlay", [False, True])
def test_progressive_frames_flagged_as_interlaced_are_interpolated(tmp_path, has_interlaced_overlay):
    frames = make_panning_frames(4, 128, 128, speed=4)
    if has_interlaced_overlay:
        for frame in frames[2:]:
            frame[96:112:2, :32] = 255
    clip = write_clip(tmp_path / "a.y4m", frames, field_order=2)
    report = run_interpolation(clip, tmp_path / "b.mp4", lossless=True)
    output_frames = read_frames(report.output)
    assert (len(output_frames), report.interpolated_frames) == (8, 2 if has_interlaced_overlay else 3)
    assert are_frames_equal(output_frames[:4:2], read_frames(clip)[:2])
    assert not any(frame.interlaced_frame for frame in output_frames)
