"""Invalid inputs and outputs, unusual file names, and truncated or corrupt files."""

import os
import socket
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest

from mvfi_models.errors import MvfiError
from tests.support.clips import (
    AudioTrack,
    make_panning_frames,
    open_container,
    read_frames,
    run_interpolation,
    write_clip,
    write_image,
)

NOBODY_UID = 65534


def write_audio_only(path):
    track = AudioTrack(0.2)
    with av.open(path, "w") as output:
        output.mux(track.create_packets(track.add_stream(output)))


@contextmanager
def drop_root_privileges():
    """Run the block as an unprivileged user if this process is root, which file permissions do not restrict."""
    original_uid = os.geteuid()
    os.seteuid(original_uid or NOBODY_UID)
    try:
        yield
    finally:
        os.seteuid(original_uid)


@pytest.mark.parametrize(
    ("name", "create_input", "message"),
    [
        ("a.mp4", lambda path: None, "does not exist"),
        ("a.png", lambda path: None, "does not exist"),
        ("a.mp4", Path.touch, "is empty"),
        ("a.mp4", write_audio_only, "audio but no video"),
        ("a.mp4", lambda path: path.write_bytes(np.random.default_rng(0).bytes(5000)), "not a video"),
        ("a.txt", lambda path: path.write_text("Dear reader,\n" * 500), "not a video"),
        ("a.png", lambda path: path.write_text("Dear reader"), "not an image"),
        ("a", Path.mkdir, "no images"),
    ],
)
def test_non_video_input_is_rejected_without_creating_files(tmp_path, name, create_input, message):
    create_input(tmp_path / name)
    expected_files = list(tmp_path.iterdir())
    with pytest.raises(MvfiError, match=message):
        run_interpolation(tmp_path / name)
    assert list(tmp_path.iterdir()) == expected_files


def test_existing_output_requires_overwrite(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(2))
    output = tmp_path / "a.x2.mp4"
    output.write_text("existing")
    with pytest.raises(MvfiError, match="--overwrite"):
        run_interpolation(clip)
    assert output.read_text() == "existing"
    assert len(read_frames(run_interpolation(clip, overwrite=True).output)) == 4


@pytest.mark.parametrize("create_link", [None, os.symlink, os.link])
def test_output_that_aliases_input_is_rejected(tmp_path, create_link):
    clip = output = write_clip(tmp_path / "a.mp4", make_panning_frames(2))
    if create_link:
        output = tmp_path / "b.mp4"
        create_link(clip, output)
    with pytest.raises(MvfiError, match="is the input"):
        run_interpolation(clip, output, overwrite=True)


@pytest.mark.parametrize(
    ("name", "message"), [("no/b.mp4", "does not exist"), ("b.docx", "cannot infer"), ("b.jpg", "one frame")]
)
def test_invalid_output_path_is_rejected(tmp_path, name, message):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(2))
    with pytest.raises(MvfiError, match=message):
        run_interpolation(clip, tmp_path / name)
    assert list(tmp_path.iterdir()) == [clip]


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX permissions")
def test_read_only_output_directory_is_reported():
    with tempfile.TemporaryDirectory() as name:  # the parents of `tmp_path` are accessible only to their owner
        directory = Path(name)
        directory.chmod(0o777)
        clip = write_clip(directory / "a.mp4", make_panning_frames(2))
        clip.chmod(0o644)
        read_only_directory = directory / "read_only"
        read_only_directory.mkdir()
        read_only_directory.chmod(0o555)
        run_interpolation(clip)  # loads the modules and kernels, which the unprivileged user may be unable to read
        with drop_root_privileges():
            assert run_interpolation(clip, directory / "b.mp4").frames == 4
            with pytest.raises(MvfiError, match=r"cannot write .*read_only.*Permission denied"):
                run_interpolation(clip, read_only_directory / "b.mp4")
        assert list(read_only_directory.iterdir()) == []


@pytest.mark.parametrize(
    "stem", ["a b", 'it\'s "x"', "100%d %03d", "http:x", "[red]a[1]", "été 日本", "-x", "a,b;c=d", "\udcff", "n" * 251]
)
def test_special_characters_in_file_names_are_supported(tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.mp4", make_panning_frames(2), tracks=[AudioTrack(0.1)]).rename(f"{stem}.mp4")
    assert len(read_frames(run_interpolation(f"{stem}.mp4").output)) == 4
    images = [
        write_image(tmp_path / "a.jpg", frame, "yuvj420p", "mjpeg").rename(f"{stem[:99]}{index}.jpg")
        for index, frame in enumerate(make_panning_frames(2))
    ]
    assert run_interpolation(images).frames == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (None, "{}"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "ffconcat version 1.0\nfile '{}'\n"),
    ],
)
def test_urls_and_playlists_open_no_connection(tmp_path, name, text):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        text = text.format(f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts")
        if name:
            (tmp_path / name).write_text(text)
        with pytest.raises(MvfiError, match=r"URL|not a video"):
            run_interpolation(tmp_path / name if name else text)
        with pytest.raises(BlockingIOError):
            listener.accept()


CONTAINERS = {
    "a.mp4": {},
    "a.mkv": {"codec": "libx264"},
    "a.webm": {},
    "a.ts": {},
    "a.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "a.y4m": {},
    "a.flv": {},
    "a.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "a.apng": {"codec": "apng", "pix_fmt": "rgb24"},
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("kept_fraction", [0.3, 0.6, 0.93])
def test_truncated_file_is_reported_or_rejected(tmp_path, name, kept_fraction):
    def enable_faststart(output, stream):
        if name == "a.mp4":
            output.container_options["movflags"] = "faststart"

    clip = write_clip(tmp_path / name, make_panning_frames(40, speed=11), prepare=enable_faststart, **CONTAINERS[name])
    assert run_interpolation(clip, tmp_path / "intact.mkv").notes == []
    clip.write_bytes(clip.read_bytes()[: int(kept_fraction * clip.stat().st_size) | 1])
    try:
        report = run_interpolation(clip, tmp_path / "b.mkv")
    except MvfiError:
        assert not (tmp_path / "b.mkv").exists()
    else:
        assert any("truncated" in warning for warning in report.notes)
        assert len(read_frames(report.output)) == report.frames


@pytest.mark.parametrize("corrupt_indices", [[10, 11], [28, 29]])
def test_undecodable_frames_are_interpolated_and_reported(tmp_path, corrupt_indices):
    clip = write_clip(tmp_path / "a.mov", make_panning_frames(30), codec="png", pix_fmt="rgb24")
    data = bytearray(clip.read_bytes())
    with open_container(clip) as container:
        for index, packet in enumerate(container.demux(video=0)):
            if index in corrupt_indices:
                data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    clip.write_bytes(data)
    report = run_interpolation(clip)
    assert len(read_frames(report.output)) == 60
    assert f"corrupt near 0:0{(corrupt_indices[0] - 1) / 25:.1f}" in report.notes[0]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_zeroed_range_is_reported_and_preserves_duration(tmp_path, name):
    clip = write_clip(tmp_path / name, make_panning_frames(100, speed=11), codec="libx264", gop_size=10)
    data = bytearray(clip.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    clip.write_bytes(data)
    report = run_interpolation(clip, tmp_path / "b.mkv")
    assert any("corrupt" in warning for warning in report.notes)
    with open_container(report.output) as result:
        assert result.duration == pytest.approx(4e6, abs=1e3)


def test_truncated_ogg_is_reported(tmp_path):
    clip = write_clip(tmp_path / "a.ogv", make_panning_frames(80, speed=11), codec="libvpx")
    assert run_interpolation(clip, tmp_path / "intact.mkv").notes == []
    clip.write_bytes(clip.read_bytes()[:-10])
    assert "truncated" in run_interpolation(clip).notes[0]
