"""A file with missing or zeroed bytes gives a complete output, a warning or an error, if its format can reveal that."""

import random

import av
import pytest
from PIL import Image

from mvfi_models.errors import MvfiError
from tests.support.clips import make_panning_frames, run_interpolation, write_clip

FRAME_COUNT = 24
CORRUPT_BYTE_COUNT = 1500
FORMATS = {
    "a.mp4": {},
    "faststart.mp4": {"muxer_options": {"movflags": "faststart"}},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mkv": {"codec": "libx264"},
    "a.webm": {"options": {"cpu-used": "8"}},
    "a.ts": {},
    "a.m2ts": {},
    "a.mpg": {"codec": "mpeg2video"},
    "a.flv": {},
    "a.avi": {"codec": "mpeg4"},
    "a.ivf": {"codec": "libvpx"},
    "a.ogv": {"codec": "libvpx"},
    "a.wmv": {"codec": "wmv2"},
    "a.mxf": {"codec": "mpeg2video"},
    "a.h264": {},
    "a.y4m": {},
    "a.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "a.apng": {"codec": "apng", "pix_fmt": "rgb24"},
    "a.webp": {},
}
# A checksum or the syntax covers every byte of these, so a zeroed range is reported even if no frame is lost.
ALWAYS_REPORTED = {"a.ts", "a.m2ts", "a.gif", "a.apng", "a.ogv", "a.h264"}


def write_intact_file(path, muxer_options=None, **settings):
    arrays = make_panning_frames(FRAME_COUNT, speed=23)
    if path.suffix == ".webp":
        first, *others = map(Image.fromarray, arrays)
        first.save(path, save_all=True, append_images=others, duration=40)
        return

    def set_muxer_options(output, stream):
        output.container_options.update(muxer_options or {})

    write_clip(path, arrays, prepare=set_muxer_options, gop_size=6, **settings)


def create_corrupt_versions(content, rng):
    """Yield a description and the bytes of each corrupt version."""
    offset = rng.randrange(len(content) // 5, len(content) * 4 // 5)
    yield f"truncated at {offset}", content[:offset]
    yield f"zeroed from {offset}", content[:offset] + bytes(len(content) - offset)
    yield f"zeroed at {offset}", content[:offset] + bytes(CORRUPT_BYTE_COUNT) + content[offset + CORRUPT_BYTE_COUNT :]
    yield f"removed at {offset}", content[:offset] + content[offset + CORRUPT_BYTE_COUNT :]
    block_offset = max(4096, offset // 4096 * 4096)
    yield f"truncated at {block_offset}", content[:block_offset]


def list_unreported_losses(path, content, seed):
    losses = []
    for description, corrupt_content in create_corrupt_versions(content, random.Random(seed)):
        path.write_bytes(corrupt_content)
        output = path.with_name("out.y4m")
        output.unlink(missing_ok=True)
        try:
            report = run_interpolation(path, output, cuts=False)
        except MvfiError:
            assert list(path.parent.iterdir()) == [path]
            continue
        is_reported = any("corrupt" in warning or "truncated" in warning for warning in report.notes)
        must_be_reported = path.name in ALWAYS_REPORTED and description.startswith("zeroed")
        # A raw stream has no length, so missing bytes can leave a shorter stream that is entirely valid.
        may_be_shorter = path.suffix == ".h264" and description.startswith(("truncated", "removed"))
        is_complete = report.frames == 2 * FRAME_COUNT or may_be_shorter
        if not is_reported and (must_be_reported or not is_complete):
            losses.append(f"{description}: {report.frames} frames")
    return losses


@pytest.mark.parametrize("name", FORMATS)
def test_corruption_is_always_reported(tmp_path, name):
    path = tmp_path / name
    write_intact_file(path, **FORMATS[name])
    content = path.read_bytes()
    intact = run_interpolation(path, tmp_path / "out.y4m")
    assert intact.frames == 2 * FRAME_COUNT
    assert not any("corrupt" in warning or "truncated" in warning for warning in intact.notes)
    assert list_unreported_losses(path, content, seed=name) == []


def test_frames_missing_from_raw_h264_are_reported(tmp_path):
    path = write_clip(tmp_path / "a.h264", make_panning_frames(12), options={"bf": "0"})
    with av.open(path) as container:
        packets = [bytes(packet) for packet in container.demux()]
    path.write_bytes(b"".join(packets[:4] + packets[6:]))
    assert "corrupt" in run_interpolation(path).notes[0]
