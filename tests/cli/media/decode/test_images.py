"""Image pairs, image sequences and animated images as inputs and outputs."""

from itertools import accumulate
from pathlib import Path

import cv2
import numpy as np
import pytest

from mvfi_cli.media.encode.encoding import quantize_to_palette
from mvfi_cli.media.formats.paths import get_natural_sort_key
from mvfi_cli.media.frames.icc import attach_icc_profile
from mvfi_cli.media.frames.libav import read_side_data
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    add_alpha_channel,
    are_frames_equal,
    flatten_samples,
    make_noise_frame,
    make_panning_frames,
    read_frames,
    read_packet_times,
    run_interpolation,
    to_video_frame,
    write_clip,
    write_image,
)


def read_first_frame(path):
    return read_frames(path)[0]


def write_sequence(directory, images, name="f{}.png", **options):
    """Number the files from 8, so that their natural and lexicographic orders differ."""
    return [write_image(directory / name.format(number), image, **options) for number, image in enumerate(images, 8)]


def write_gif(path, arrays, durations):
    posterized_arrays = [np.where(array == 255, array, array & 0xC0) for array in arrays]
    frames = [quantize_to_palette(to_video_frame(array, "gbrap")) for array in posterized_arrays]
    return write_clip(
        path,
        frames,
        codec="gif",
        pix_fmt="pal8",
        times=list(accumulate(durations, initial=0)),
        options={"global_palette": "0"},
    )


def read_delays_ms(path):
    return [round(1000 * (end - start)) for start, end in read_packet_times(path, video=0)]


def test_image_pair_gives_middle_frame_without_cut_detection(tmp_path):
    files = write_sequence(tmp_path, [make_panning_frames(1, seed=0)[0], make_panning_frames(1, seed=1)[0]])
    report = run_interpolation(files)
    assert (report.output, report.frames) == (str(tmp_path / "f8.x2.png"), 1)
    expected = sum(flatten_samples(read_first_frame(file)) for file in files) / 2
    assert np.abs(flatten_samples(read_first_frame(report.output)) - expected).max() <= 0.5
    assert read_first_frame(run_interpolation(files, tmp_path / "middle.jpg").output).width == 64


def test_size_mismatch_error_names_both_sizes(tmp_path):
    files = write_sequence(tmp_path, [make_panning_frames(1)[0], make_panning_frames(1, 32, 32)[0]])
    with pytest.raises(MvfiError, match="64x48 and 32x32"):
        run_interpolation(files)
    assert sorted(tmp_path.iterdir()) == files


@pytest.mark.parametrize("input_name", ["in", "in/f%d.png", None])
def test_directory_pattern_or_list_input_gives_output_directory(tmp_path, input_name):
    files = write_sequence(tmp_path / "in", make_panning_frames(4))
    report = run_interpolation(tmp_path / input_name if input_name else files)
    output_files = sorted(Path(report.output).iterdir(), key=get_natural_sort_key)
    assert report.output == str(tmp_path / "in.x2")
    assert [file.name for file in output_files] == [f"f{number}.png" for number in range(8, 16)]
    assert are_frames_equal(
        [read_first_frame(file) for file in output_files[::2]], [read_first_frame(file) for file in files]
    )


@pytest.mark.parametrize(
    ("pix_fmt", "planar"), [("rgba64be", "gbrap16le"), ("rgb48be", "gbrp16le"), ("gray16be", "gray16le")]
)
def test_16_bit_depth_and_alpha_are_preserved(tmp_path, pix_fmt, planar):
    frames = [make_noise_frame(planar, 21, 13, seed) for seed in (0, 1)]
    write_sequence(tmp_path / "in", frames, pix_fmt=pix_fmt)
    run_interpolation(tmp_path / "in", tmp_path / "out" / "%03d.png")
    output_frames = [read_first_frame(tmp_path / "out" / f"00{number}.png") for number in (1, 2, 3)]
    assert {frame.format.name for frame in output_frames} == {pix_fmt}
    assert are_frames_equal([frame.reformat(format=planar) for frame in output_frames[::2]], frames)


def test_gray_first_image_preserves_color_of_later_images(tmp_path):
    first, second, third = make_panning_frames(3)
    write_image(tmp_path / "in" / "1.png", first, "gray")
    files = write_sequence(tmp_path / "in", [second, third], "{}.png")
    run_interpolation(tmp_path / "in", tmp_path / "out")
    assert are_frames_equal([read_first_frame(tmp_path / "out" / "3.png")], [read_first_frame(files[0])])


@pytest.mark.parametrize(("suffix", "options"), [("png", {}), ("jpg", {"pix_fmt": "yuvj444p", "codec": "mjpeg"})])
def test_images_convert_to_yuv420p_video_with_correct_colors(tmp_path, suffix, options):
    write_sequence(tmp_path / "in", [np.full((16, 16, 3), (200, 40, 60), np.uint8)] * 3, f"{{}}.{suffix}", **options)
    report = run_interpolation(tmp_path / "in", tmp_path / "b.mp4", input_fps=12)
    first = read_first_frame(report.output)
    assert (first.format.name.replace("j", ""), report.fps) == ("yuv420p", 24)
    assert first.to_ndarray(format="rgb24")[8, 8] == pytest.approx([200, 40, 60], abs=4)


def test_output_sequence_cannot_overwrite_input(tmp_path):
    write_sequence(tmp_path, make_panning_frames(3))
    with pytest.raises(MvfiError, match="is the input"):
        run_interpolation(tmp_path, tmp_path / "f%d.png", overwrite=True)


def test_error_names_corrupt_image(tmp_path):
    files = write_sequence(tmp_path / "in", make_panning_frames(4))
    files[2].write_bytes(files[2].read_bytes()[:900])
    with pytest.raises(MvfiError, match=r"f10\.png is not an image, or is corrupt"):
        run_interpolation(tmp_path / "in")
    assert list(tmp_path.iterdir()) == [tmp_path / "in"]


@pytest.mark.parametrize(
    "arrays", [make_panning_frames(4), add_alpha_channel(make_panning_frames(4))], ids=["opaque", "transparent"]
)
def test_gif_preserves_colors_delays_and_transparency(tmp_path, arrays):
    clip = write_gif(tmp_path / "a.gif", arrays, [0.1, 0.04, 0.2, 0.5])
    report = run_interpolation(clip)
    assert (read_delays_ms(report.output), report.notes) == ([50, 50, 20, 20, 100, 100, 250, 250], [])
    for output_frame, source_frame in zip(read_frames(report.output)[::2], read_frames(clip), strict=True):
        actual = output_frame.to_ndarray()
        expected = source_frame.to_ndarray()
        assert np.array_equal(np.where(actual[..., 3:] > 0, actual, 0), np.where(expected[..., 3:] > 0, expected, 0))


def test_gif_delays_are_at_least_20_ms(tmp_path):
    clip = write_gif(tmp_path / "a.gif", make_panning_frames(6), [0.03] * 6)
    assert (
        read_delays_ms(run_interpolation(clip).output)
        == read_delays_ms(run_interpolation(clip, fps=60).output)
        == [20] * 9
    )


def test_gif_at_maximum_rate_defaults_to_mp4_output(tmp_path):
    report = run_interpolation(write_gif(tmp_path / "a.gif", make_panning_frames(4), [0.02] * 4))
    assert (Path(report.output).name, report.frames, report.notes) == ("a.x2.mp4", 8, [])


def test_animated_png_preserves_delays_and_play_count(tmp_path):
    def set_final_delay(output, stream):
        output.container_options["final_delay"] = "27/100"

    times = [0, 0.07, 0.13, 0.4]
    clip = write_clip(
        tmp_path / "a.apng",
        add_alpha_channel(make_panning_frames(3)),
        codec="apng",
        pix_fmt="rgba",
        times=times,
        prepare=set_final_delay,
    )
    clip = clip.rename(tmp_path / "a.png")
    report = run_interpolation(clip)
    data = Path(report.output).read_bytes()
    assert data[data.index(b"acTL") + 4 :][:8] == bytes([0, 0, 0, 6, 0, 0, 0, 1])
    assert read_delays_ms(report.output) == [35, 35, 30, 30, 135, 135]
    assert are_frames_equal(read_frames(report.output)[::2], read_frames(clip))


def test_every_output_image_has_icc_profile(tmp_path):
    frames = [
        attach_icc_profile(to_video_frame(array, "gbrp"), b"some profile" * 20) for array in make_panning_frames(2)
    ]
    write_sequence(tmp_path / "in", frames)
    for name in ("%d.png", "%d.jpg"):
        assert run_interpolation(tmp_path / "in", tmp_path / name).notes == []
        output_frames = [read_first_frame(tmp_path / (name % number)) for number in range(1, 5)]
        assert {read_side_data(frame)["ICC_PROFILE"] for frame in output_frames} == {b"some profile" * 20}


def test_exif_orientation_is_applied_once(tmp_path):
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"  # rotate 90 degrees clockwise
    for file in write_sequence(tmp_path / "in", make_panning_frames(2), "{}.jpg", pix_fmt="yuvj422p", codec="mjpeg"):
        data = file.read_bytes()
        file.write_bytes(data[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + data[2:])
    output_frames = [
        read_first_frame(file) for file in sorted(Path(run_interpolation(tmp_path / "in").output).iterdir())
    ]
    assert [(frame.width, frame.rotation) for frame in output_frames] == [(48, 0)] * 4
    first_image = cv2.imread(str(tmp_path / "in.x2" / "8.jpg"), cv2.IMREAD_COLOR_RGB)
    assert np.abs(first_image - np.rot90(make_panning_frames(1)[0], -1).astype(int)).mean() < 8


def test_sequence_with_odd_and_changing_sizes_has_one_output_size(tmp_path):
    arrays = [make_panning_frames(1, *size)[0] for size in [(33, 21), (16, 40), (33, 21)]]
    write_sequence(tmp_path / "in", arrays)
    output_frames = read_frames(run_interpolation(tmp_path / "in", tmp_path / "b.webm", cuts=False).output)
    assert [(frame.width, frame.height) for frame in output_frames] == [(33, 21)] * 6
