"""Metadata that a container stores beside the video bitstream, and captions within it."""

import re
import struct
from fractions import Fraction

import numpy as np
import pytest

from mvfi_cli.media.frames.hdr import parse_hdr_metadata
from mvfi_cli.media.frames.layout import get_planes
from mvfi_cli.media.frames.libav import read_side_data
from tests.support.cadence import NTSC_RATE, apply_pulldown, make_frames
from tests.support.clips import (
    make_panning_frames,
    open_container,
    read_frame_times,
    read_frames,
    run_interpolation,
    write_clip,
)
from tests.support.hdr import HDR10, write_hdr10_clip

CROP = (2, 6, 5, 11)  # top, bottom, left, right


def read_coded_side_data(path):
    with open_container(path) as container:
        return container.streams.video[0].codec_context.coded_side_data


def write_cropped_clip(path, **settings):
    """Write a 64x48 MP4 whose `clap` box selects 48x40 pixels."""
    data = bytearray(write_clip(path, make_panning_frames(3), **settings).read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", 48, 1, 40, 1, -3, 1, -2, 1)
    moov_offset = data.rindex(b"moov") - 4
    position = data.index(b"avcC", moov_offset) - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = data.index(name, moov_offset) - 4
        struct.pack_into(">I", data, offset, struct.unpack_from(">I", data, offset)[0] + len(box))
    data[position:position] = box
    path.write_bytes(data)
    assert struct.unpack("<4I", read_coded_side_data(path)["frame_cropping"]) == CROP
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [("b.mp4", None), ("b.mp4", "hevc"), ("b.mov", "prores"), ("b.mov", "png"), ("b.mkv", "ffv1"), ("b.webm", None)],
)
def test_container_crop_is_copied(tmp_path, name, codec):
    clip = write_cropped_clip(tmp_path / "a.mp4", sample_aspect_ratio=Fraction(4, 3))
    report = run_interpolation(clip, tmp_path / name, codec=codec)
    second_output = run_interpolation(report.output, tmp_path / "c.mkv").output
    for path in (report.output, second_output):
        assert struct.unpack("<4I", read_coded_side_data(path)["frame_cropping"]) == CROP
        with open_container(path) as container:
            assert float(container.streams.video[0].sample_aspect_ratio) == pytest.approx(4 / 3, rel=0.01)
    assert (report.notes, read_frame_times(report.output)) == ([], [Fraction(index, 50) for index in range(6)])


@pytest.mark.parametrize(("name", "compare"), [("b.ts", False), ("b.y4m", False), ("b.mkv", True)])
def test_crop_is_applied_to_pixels_if_container_cannot_store_it(tmp_path, name, compare):
    clip = write_cropped_clip(tmp_path / "a.mp4")
    output = run_interpolation(clip, tmp_path / name, lossless=True, compare=compare).output
    expected = get_planes(read_frames(clip)[0])[0][2:-6, 5:-11]
    assert np.array_equal(get_planes(read_frames(output)[0])[0], np.tile(expected, 2 if compare else 1))
    assert "frame_cropping" not in read_coded_side_data(output)


@pytest.mark.parametrize(("name", "codec"), [("b.mp4", None), ("b.mp4", "av1"), ("b.mov", "prores"), ("b.webm", None)])
def test_hdr10_is_written_to_the_container(tmp_path, name, codec):
    clip = write_hdr10_clip(tmp_path / "a.mp4", 2)
    report = run_interpolation(clip, tmp_path / name, codec=codec)
    side_data = read_coded_side_data(report.output)
    hdr = parse_hdr_metadata(side_data["mastering_display_metadata"], side_data["content_light_level"])
    assert (hdr.light_level, report.notes) == (HDR10.light_level, [])
    assert list(map(float, hdr.mastering_display)) == pytest.approx(list(map(float, HDR10.mastering_display)), abs=1e-6)
    if not name.endswith(".webm"):
        assert all(box in (tmp_path / name).read_bytes() for box in (b"mdcv", b"clli"))


@pytest.mark.parametrize("name", ["b.webm", "b.mp4"])
@pytest.mark.parametrize("color_range", [1, 2])
def test_vp8_takes_its_color_tags_from_the_container(tmp_path, name, color_range):
    expected = {"colorspace": 1, "color_primaries": 1, "color_trc": 1, "color_range": color_range}
    clip = write_clip(tmp_path / "a.webm", make_panning_frames(2), codec="libvpx", **expected)
    frame = read_frames(run_interpolation(clip, tmp_path / name, lossless=True).output)[0]
    assert {key: getattr(frame, key) for key in expected} == expected
    assert np.array_equal(get_planes(frame)[0], get_planes(read_frames(clip)[0])[0])


def write_captioned_clip(path, is_interlaced):
    """Write MPEG-2 in which each of 6 frames has a different CEA-608 byte pair."""
    frames = make_panning_frames(6)
    if is_interlaced:
        for frame, second_field in zip(frames, make_panning_frames(6, seed=1), strict=True):
            frame[1::2] = second_field[1::2]
    options = {"flags": "+ilme+ildct"} if is_interlaced else {}
    return insert_captions(write_clip(path, frames, codec="mpeg2video", options=options), b"ABCDEF")


def insert_captions(path, caption_bytes):
    """Add one of `caption_bytes`, doubled, to each frame of the MPEG-2 stream at `path`."""
    data = path.read_bytes()
    letters = iter(caption_bytes)

    def insert_user_data(first_slice):
        return b"\0\0\1\xb2GA94\x03\x41\xff\xfc" + bytes([next(letters)] * 2) + b"\xff" + first_slice[0]

    path.write_bytes(re.sub(b"\0\0\1\1", insert_user_data, data))
    return path


def read_caption_bytes(path):
    triplets = b"".join(read_side_data(frame).get("A53_CC", b"") for frame in read_frames(path))
    return b"".join(triplets[index + 1 : index + 3] for index in range(0, len(triplets), 3))


@pytest.mark.parametrize("is_interlaced", [False, True])
@pytest.mark.parametrize("options", [{}, {"factor": 3}, {"factor": 4, "codec": "hevc"}, {"segment_frames": 4}])
def test_each_caption_byte_is_written_once(tmp_path, is_interlaced, options):
    clip = write_captioned_clip(tmp_path / "a.m2v", is_interlaced)
    assert read_frames(clip)[0].interlaced_frame == is_interlaced
    assert read_caption_bytes(run_interpolation(clip, tmp_path / "b.ts", **options).output) == b"AABBCCDDEEFF"


def test_captions_keep_their_frames_in_hard_telecine(tmp_path):
    options = {"flags": "+ilme+ildct", "b": "4M"}
    frames = apply_pulldown(make_frames(12))
    clip = write_clip(tmp_path / "a.m2v", frames, NTSC_RATE, "mpeg2video", "yuv422p", options=options, field_order=2)
    letters = b"ABCDEFGHIJKLMNO"
    insert_captions(clip, letters)
    report = run_interpolation(clip, tmp_path / "b.ts")
    assert report.cadence == "hard telecine"
    captions = [read_side_data(frame).get("A53_CC", b"")[1:2] for frame in read_frames(report.output)]
    assert captions == [caption for letter in letters for caption in (bytes([letter]), b"")]
