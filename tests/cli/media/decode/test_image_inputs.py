"""Image formats as other programs write them, float images, animations, and which files make a sequence."""

import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from mvfi_cli.flow.images import read_image
from mvfi_cli.media.frames.float_frames import create_float_frame, read_rgba
from mvfi_cli.media.frames.layout import Layout
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    add_alpha_channel,
    make_panning_frames,
    read_frames,
    run_interpolation,
    write_clip,
    write_image,
)

RGB = np.ascontiguousarray(make_panning_frames(1)[0])


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def write_input_images(names):
    for name, frame in zip(names, make_panning_frames(len(names), 32, 32), strict=True):
        Image.fromarray(frame).save(Path("in", name))


def read_output(directory):
    return [read_frames(file)[0] for file in sorted(Path(directory).iterdir())]


def assert_decodes_to(name, expected, tolerance=0):
    actual = read_image(name)
    actual = actual / 257 if actual.dtype == np.uint16 else actual.astype(float)
    assert np.abs(actual - expected).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp", "ppm"])
def test_decodes_formats_written_by_opencv(suffix):
    cv2.imwrite(f"a.{suffix}", RGB[..., ::-1])
    assert_decodes_to(f"a.{suffix}", RGB, 12 if suffix == "jpg" else 0)


@pytest.mark.parametrize(
    ("suffix", "codec", "pix_fmt"),
    [
        ("tif", "tiff", "rgb24"),
        ("tif", "tiff", "rgb48le"),
        ("bmp", "bmp", "bgr24"),
        ("ppm", "ppm", "rgb24"),
        ("tga", "targa", "bgr24"),
        ("dpx", "dpx", "rgb24"),
    ],
)
def test_decodes_formats_written_by_ffmpeg(suffix, codec, pix_fmt):
    write_image(f"a.{suffix}", RGB, pix_fmt, codec)
    assert_decodes_to(f"a.{suffix}", RGB, 1 if "48" in pix_fmt else 0)


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        *[(suffix, "RGB", {}) for suffix in ("png", "jpg", "bmp", "webp", "ppm", "tga")],
        *[("tif", mode, {"dpi": (72, 72)}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "CMYK")],
        *[("tif", "RGB", {"compression": name}) for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")],
        ("tif", "RGB", {"big_tiff": True}),
        ("tga", "LA", {}),
        ("pgm", "L", {}),
    ],
)
def test_decodes_formats_written_by_pillow(suffix, mode, options):
    Image.fromarray(RGB).convert(mode).save(f"a.{suffix}", **options)
    with Image.open(f"a.{suffix}") as image:
        assert_decodes_to(f"a.{suffix}", np.asarray(image.convert("RGB")), 4 if suffix in ("jpg", "webp") else 1)


@pytest.mark.parametrize("big_tiff", [False, True])
def test_tiff_orientation_is_applied_once(big_tiff):
    Image.fromarray(RGB).save("a.tif", tiffinfo={274: 6}, big_tiff=big_tiff)
    assert_decodes_to("a.tif", np.rot90(RGB, -1))


def test_tiff_output_is_valid_input():
    write_input_images(["1.tif", "2.tif", "3.tif"])
    Path("out").mkdir()
    run_interpolation("in", "out/%d.tif")
    assert run_interpolation("out").frames == 12


def test_tiff_with_a_corrupt_strip_is_rejected():
    Image.fromarray(RGB).save("a.tif", compression="tiff_adobe_deflate")
    content = bytearray(Path("a.tif").read_bytes())
    content[8:1508] = bytes(1500)
    Path("a.tif").write_bytes(content)
    with pytest.raises(MvfiError, match="corrupt"):
        read_image("a.tif")


def save_animation(name, arrays, **options):
    first, *others = map(Image.fromarray, arrays)
    first.save(name, save_all=True, append_images=others, **options)


def test_every_page_of_a_tiff_is_a_frame():
    save_animation("a.tif", make_panning_frames(3))
    frames = read_output(run_interpolation("a.tif").output)
    assert np.array_equal([frame.to_ndarray() for frame in frames[::2]], make_panning_frames(3))


@pytest.mark.parametrize(
    "arrays", [make_panning_frames(4), add_alpha_channel(make_panning_frames(4))], ids=["opaque", "transparent"]
)
def test_lossless_animated_webp_keeps_pixels_delays_loops_and_profile(arrays):
    save_animation("a.webp", arrays, duration=[100, 40, 200, 500], loop=3, lossless=True, icc_profile=b"icc" * 50)
    report = run_interpolation("a.webp")
    assert (report.output, report.notes) == ("a.x2.webp", [])
    with Image.open(report.output) as result:
        assert (result.info["loop"], result.info["icc_profile"]) == (3, b"icc" * 50)
        frames = [(np.array(frame), frame.info["duration"]) for frame in ImageSequence.Iterator(result)]
    assert [duration for _, duration in frames] == [50, 50, 20, 20, 100, 100, 250, 250]
    for (actual, _), expected in zip(frames[::2], arrays, strict=True):
        visible = expected[..., 3] > 0 if expected.shape[2] == 4 else slice(None)
        assert np.array_equal(actual[visible], expected[visible])
        assert np.array_equal(actual[..., 3:], expected[..., 3:])


def test_lossy_animated_webp_keeps_its_colors():
    arrays = [np.full((48, 64, 3), (200, 40 + 8 * index, 60), np.uint8) for index in range(4)]
    save_animation("a.webp", arrays, duration=62, quality=90)
    with Image.open(run_interpolation("a.webp", cuts=False).output) as result:
        assert (result.n_frames, result.mode) == (8, "RGB")
        assert np.asarray(result)[8, 8].tolist() == pytest.approx([200, 40, 60], abs=3)


def test_webp_delays_are_at_least_browser_minimum():
    report = run_interpolation(write_clip("a.mkv", make_panning_frames(6), rate=60), "b.webp")
    with Image.open(report.output) as result:
        assert {frame.load() and frame.info["duration"] for frame in ImageSequence.Iterator(result)} == {11, 12}


@pytest.mark.parametrize(("name", "file_format"), [("a.png", "GIF"), ("a.jpg", "WEBP"), ("a.avif", "AVIF")])
def test_animation_is_recognized_by_content(name, file_format):
    save_animation(name, make_panning_frames(4), format=file_format, duration=100)
    assert run_interpolation(name).frames == 8


def test_animated_avif_keeps_its_transparency():
    arrays = add_alpha_channel(make_panning_frames(4))
    save_animation("a.avif", arrays, duration=100, quality=100, speed=10)
    with Image.open(run_interpolation("a.avif", "b.webp").output) as result:
        alphas = [np.array(frame)[..., 3] for frame in ImageSequence.Iterator(result)]
    assert np.array_equal(alphas[::2], [array[..., 3] for array in arrays])


def write_exr(name, rgba, precision):
    frame = create_float_frame(rgba, Layout("rgb", 32, has_alpha=True, is_float=True))
    encoder = av.CodecContext.create("exr", "w")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = frame.format.name
    encoder.time_base = 1
    encoder.options = {"format": precision}
    Path(name).write_bytes(bytes(encoder.encode(frame)[0]))


def create_linear_frames():
    """A highlight that moves, beside still samples that are negative, huge, or emissive at zero alpha."""
    frames = np.full((3, 32, 48, 4), (0.18, 0.25, 0.5, 1), np.float32)
    frames[:, 30, :3] = [(-0.25, 0, 1e-4, 1), (60000, 2, 3, 1), (5, 5, 5, 0)]
    for index, frame in enumerate(frames):
        frame[8:24, 8 + 4 * index : 24 + 4 * index, :3] = 12
    return frames


@pytest.mark.parametrize(("precision", "pix_fmt"), [("half", "gbrapf16le"), ("float", "gbrapf32le")])
def test_exr_stays_float_and_unclamped(precision, pix_fmt):
    for index, rgba in enumerate(create_linear_frames()):
        rgba[0, 0, :2] = np.inf, np.nan
        write_exr(f"in/{index}.exr", rgba, precision)
    report = run_interpolation("in", lossless=True)
    frames = read_output(report.output)
    assert (report.notes, {frame.format.name for frame in frames}) == ([], {pix_fmt})
    sources = [read_rgba(frame) for frame in read_output("in")]
    assert np.array_equal([read_rgba(frame) for frame in frames[::2]], sources, equal_nan=True)
    middle = read_rgba(frames[1])
    assert np.isfinite(middle).all()
    assert middle[16, 16, 0] == pytest.approx(12, rel=1e-3)
    assert 0.18 < middle[16, 9, 0] < 12
    assert middle[30] == pytest.approx(sources[0][30], rel=1e-3)


def test_exr_to_an_integer_format_is_srgb_and_reported():
    for index, rgba in enumerate(create_linear_frames()):
        write_exr(f"in/{index}.exr", rgba, "half")
    assert "linear light outside 0 to 1 cannot be kept" in run_interpolation("in", "%d.png").notes[0]
    assert read_image("1.png")[2, 2] / 257 == pytest.approx([118, 137, 188], abs=1)
    assert "linear light outside 0 to 1" in " ".join(run_interpolation("in", "b.mp4").notes)
    with pytest.raises(MvfiError, match="without loss"):
        run_interpolation("in", "lossless%d.png", lossless=True)


@pytest.mark.parametrize("channels", [slice(3), 0], ids=["rgb", "gray"])
def test_float_tiff_gives_exr(channels):
    for index, rgba in enumerate(create_linear_frames()[:2]):
        cv2.imwrite(f"{index}.tif", rgba[..., channels], [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert run_interpolation(["0.tif", "1.tif"]).output == "0.x2.exr"
    assert read_rgba(read_frames("0.x2.exr")[0])[16, 16, 0] == pytest.approx(12, rel=1e-4)


def test_exr_chromaticities_are_reported():
    attribute = b"chromaticities\0chromaticities\0" + struct.pack("<I8f", 32, *[0.5] * 8)
    for index, rgba in enumerate(create_linear_frames()):
        file = Path(f"in/{index}.exr")
        write_exr(file, rgba, "half")
        content = file.read_bytes()
        table_start = content.index(b"lavc\0") + 5
        offsets = np.frombuffer(content, "<u8", 32, table_start) + len(attribute)
        file.write_bytes(
            content[:8] + attribute + content[8:table_start] + offsets.tobytes() + content[table_start + 256 :]
        )
    assert "chromaticities" in run_interpolation("in").notes[0]


def test_artwork_beside_video_is_not_a_sequence():
    write_input_images(["poster.jpg", "fanart.jpg", "fanart1.jpg", "fanart2.jpg"])
    write_clip("in/film.mkv", make_panning_frames(2))
    with pytest.raises(MvfiError, match=r"holds the video film\.mkv"):
        run_interpolation("in")


@pytest.mark.parametrize(
    "unrelated_name", ["000001.flow.png", "000001.x2.png", "poster.jpg", "000002.jpg", "20240131.png"]
)
def test_unrelated_image_is_skipped(unrelated_name):
    write_input_images(["000001.png", "000002.png", "000003.png", unrelated_name])
    write_clip("in/preview.mkv", make_panning_frames(2))
    report = run_interpolation("in")
    assert (report.frames, report.notes) == (6, [f"skipped {unrelated_name}: not part of the sequence"])


@pytest.mark.parametrize(
    "names",
    [
        ["a.png", "b.png", "c.png"],
        ["10.png", "20.jpg", "30.png"],
        ["1_title.png", "2.png", "3.png"],
        ["1.flow.png", "2.flow.png", "3.flow.png"],
        ["0.png", "33.png", "67.png"],
    ],
)
def test_any_naming_scheme_makes_a_sequence(names):
    write_input_images(names)
    report = run_interpolation("in")
    assert (report.frames, report.notes) == (6, [])


def test_interleaved_sequences_are_rejected():
    write_input_images(["1.png", "1.depth.png", "2.png", "2.depth.png"])
    with pytest.raises(MvfiError, match="several sequences"):
        run_interpolation("in")


@pytest.mark.parametrize("name", ["in", "in/shot.%04d.png", None])
def test_missing_number_is_interpolated_and_reported(name):
    for number in (1, 2, 3, 5, 6):
        Image.new("L", (16, 16), 20 * number).save(f"in/shot.{1000 + number}.png")
    report = run_interpolation(name or sorted(Path("in").iterdir()), cuts=False)
    assert [frame.to_ndarray()[0, 0] for frame in read_output(report.output)] == [*range(20, 121, 10), 120]
    assert report.notes == ["the sequence lacks shot.1004.png; missing frames are interpolated"]


def test_long_gap_in_the_numbers_is_closed_and_reported():
    write_input_images(["1.png", "2.png", "3.png", "50.png", "51.png"])
    report = run_interpolation("in")
    assert report.frames == 10
    assert "jump after 3.png" in report.notes[0]


def test_growing_sequence_uses_larger_size():
    for index, size in enumerate([(16, 12), (64, 48), (64, 48)]):
        write_image(f"in/{index}.png", make_panning_frames(1, *size)[0])
    assert {frame.width for frame in read_output(run_interpolation("in").output)} == {64}
