import subprocess
import sys

import av
import cv2
import numpy as np
import pytest

import mvfi_models
from mvfi_cli.datasets.footage import read_footage, split_shots
from mvfi_cli.datasets.pack import read_pack
from mvfi_cli.main import main
from tests.support.images import make_panning_shot
from tests.support.training import TINY_RECIPE, write_lossless_video, write_numbered_frames


@pytest.fixture
def run_train(tmp_path):
    """A function that runs `mvfi train` with the tiny recipe and further arguments, and returns the exit code."""
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    command = ["train", str(tmp_path / "tiny.toml"), "--out", str(tmp_path / "run")]
    return lambda *arguments: main([*command, *map(str, arguments)])


def test_split_shots_splits_at_cuts_and_drops_repeats_and_static_excerpts():
    first_shot = list(make_panning_shot(8))
    second_shot = [255 - frame for frame in first_shot[:5]]
    shots = split_shots([*first_shot[:3], first_shot[2], *first_shot[3:], *second_shot])
    assert len(shots) == 2
    assert np.array_equal(shots[0], first_shot)
    assert np.array_equal(shots[1], second_shot)
    assert split_shots([first_shot[0]] * 9) == []


def test_video_and_numbered_frames_give_equal_shots_and_corrupt_file_is_logged(tmp_path, caplog):
    frames = make_panning_shot(70)
    write_numbered_frames(tmp_path / "frames", frames)
    write_lossless_video(tmp_path / "a: b.mkv", frames)
    (tmp_path / "corrupt.mp4").write_bytes(b"not a video")
    assert np.array_equal(read_footage([tmp_path], 2), [frames[:32], frames[35:67]] * 2)
    [message] = caplog.messages
    assert "corrupt.mp4" in message


def test_footage_includes_dpx_frames(tmp_path):
    frames = make_panning_shot(4)
    for index, frame in enumerate(frames):
        encoder = av.CodecContext.create("dpx", "w")
        encoder.height, encoder.width = frame.shape[:2]
        encoder.pix_fmt = "rgb24"
        [packet] = encoder.encode(av.VideoFrame.from_ndarray(frame, format="rgb24"))
        (tmp_path / f"{index}.dpx").write_bytes(bytes(packet))
    assert np.array_equal(read_footage([tmp_path], 1), [frames])


def test_change_of_image_size_ends_a_shot(tmp_path):
    expected_shots = [make_panning_shot(4), make_panning_shot(3, 48, 64)]
    write_numbered_frames(tmp_path / "frames", [*expected_shots[0], *expected_shots[1]])
    for actual, expected in zip(read_footage([tmp_path], 1), expected_shots, strict=True):
        assert np.array_equal(actual, expected)


def test_vimeo_layout_trains_and_reports_a_missing_frame_once(tmp_path, run_train, capsys):
    root = tmp_path / "vimeo"
    names = [f"00001/{number:04}" for number in range(4)]
    for name in names:
        write_numbered_frames(root / "sequences" / name, make_panning_shot(3), "im{}.png")
    (root / "tri_trainlist.txt").write_bytes(("\ufeff" + "\r\n".join(names) + "\r\n\r\n").encode())
    (root / "sequences/00001/0002/im2.png").unlink()
    assert run_train("--data", root, "--epochs", 8) == 0
    stderr = capsys.readouterr().err
    assert "on 4 samples" in stderr
    assert stderr.count("0002/im2.png") == 1


def test_pack_holds_the_footage_and_trains_without_pyav(tmp_path, run_train):
    frames = make_panning_shot(12)
    clip_path = tmp_path / "clip.mkv"
    pack_path = tmp_path / "footage.mvfipack"
    write_lossless_video(clip_path, frames)
    assert run_train("--data", clip_path, "--validation", clip_path, "--pack", pack_path) == 0
    [[training_shot], [validation_shot]] = read_pack(pack_path)
    assert cv2.PSNR(training_shot.reshape(-1, 3), frames.reshape(-1, 3)) > 27
    assert validation_shot.shape == frames.shape
    code = "import sys; sys.modules['av'] = None; from mvfi_cli.main import main; sys.exit(main())"
    command = ["train", tmp_path / "tiny.toml", "--data", pack_path, "--out", tmp_path / "run"]
    subprocess.run([sys.executable, "-c", code, *command], check=True)
    assert mvfi_models.load(tmp_path / "run/best.safetensors").architecture.widths == (8, 16)


def test_default_recipe_without_data_writes_loadable_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--steps", "2"]) == 0
    assert "synthetic scenes only" in capsys.readouterr().err
    assert mvfi_models.load("runs/finetune/last.safetensors").fingerprint != mvfi_models.load("fast").fingerprint


@pytest.mark.parametrize(
    ("name", "message"), [("missing", "does not exist"), (".", "holds no video"), ("x.mvfipack", "x.mvfipack")]
)
def test_invalid_data_gives_one_line_error_and_no_output_directory(tmp_path, run_train, capsys, name, message):
    assert run_train("--data", tmp_path / name) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()
