"""End-to-end quality and batching of the bundled network."""

import numpy as np
import pytest

import mvfi_models
from mvfi_cli.media.frames.layout import get_planes
from tests.support.clips import (
    flatten_samples,
    make_panning_frames,
    read_frame_times,
    read_frames,
    run_interpolation,
    write_clip,
    write_image,
)


@pytest.fixture(scope="module")
def model():
    return mvfi_models.load("fast", device="cpu")


def predict_middle_luma(directory, model, frames, **options):
    """Interpolate the even `frames`, and return the predicted and the target luma of the middle frame."""
    input_path = write_clip(directory / "input.mkv", frames[::2])
    target_path = write_clip(directory / "target.mkv", frames)
    output_path = run_interpolation(input_path, model=model, lossless=True, overwrite=True, **options).output
    return [get_planes(read_frames(path)[len(frames) // 2])[0].astype(float) for path in (output_path, target_path)]


def test_static_overlay_is_preserved_over_a_pan(tmp_path, model):
    frames = make_panning_frames(7, 192, 128)
    overlay = np.random.default_rng(0).integers(0, 2, (6, 24, 1)).repeat(4, 0).repeat(4, 1)
    for frame in frames:
        frame[48:72, 48:144] = 255 * overlay
    predicted, target = predict_middle_luma(tmp_path, model, frames)
    assert np.abs(predicted - target)[50:70, 50:142].mean() < 4


def test_periodic_stripes_are_not_distorted(tmp_path, model):
    frames = make_panning_frames(7, 192, 128, speed=1)
    for index, frame in enumerate(frames):
        frame[:, (np.arange(192) + index) % 16 < 4] = 240
    predicted, target = predict_middle_luma(tmp_path, model, frames)
    assert np.abs(predicted - target)[:, 16:-16].mean() < 4


def test_object_displaced_by_more_than_its_width_is_rendered_midway(tmp_path, model):
    frames = make_panning_frames(3, 192, 128, speed=0)
    y, x = np.mgrid[:128, :192]
    for index, frame in enumerate(frames):
        frame[np.hypot(x - 84 - 12 * index, y - 64) < 10] = 255
    predicted, target = predict_middle_luma(tmp_path, model, frames)
    assert np.abs(predicted - target)[60:68, 92:100].mean() < 30


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (0, 102, 255)])
def test_uniform_disk_on_transparent_background_is_translated(tmp_path, model, color):
    y, x = np.mgrid[:96, :160]
    images = np.zeros((3, 96, 160, 4), np.uint8)
    for index, image in enumerate(images):
        image[np.hypot(x - 60 - 8 * index, y - 48) < 28] = *color, 255
    inputs = [write_image(tmp_path / f"{index}.png", images[index], "rgba") for index in (0, 2)]
    [frame] = read_frames(run_interpolation(inputs, tmp_path / "middle.png", model).output)
    actual = frame.to_ndarray(format="rgba").astype(int)
    expected = images[1]
    assert (np.abs(actual[..., 3] - expected[..., 3]) > 80).sum() < 100  # a cross-fade has 1,760
    assert np.abs(actual[38:58, 58:78] - expected[38:58, 58:78]).max() <= 4


def test_error_does_not_grow_beyond_column_2048(tmp_path, model):
    predicted, target = predict_middle_luma(tmp_path, model, make_panning_frames(3, 2560, 64, speed=3))
    left_error, right_error = (np.abs(predicted - target)[:, start : start + 256].mean() for start in (256, 2048))
    assert right_error < 1.1 * left_error + 0.1 < 3


@pytest.mark.parametrize(
    ("selector", "min_side", "expected"), [("auto", 48, "draft"), ("auto", 49, "fast"), ("fast", 48, "fast")]
)
def test_auto_selects_draft_for_large_frames_on_a_cpu(tmp_path, monkeypatch, selector, min_side, expected):
    monkeypatch.setattr("mvfi_cli.interpolation.model.DRAFT_MIN_SIDE", min_side)
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(2, 64, 48))
    assert run_interpolation(clip, model=selector, device="cpu").model == expected


def test_tiled_output_matches_untiled_output(tmp_path, model):
    frames = make_panning_frames(3, 256, 192, speed=3)
    untiled, _ = predict_middle_luma(tmp_path, model, frames)
    tiled, _ = predict_middle_luma(tmp_path, model, frames, tile=96)
    assert np.abs(untiled - tiled).max() <= 2


@pytest.mark.parametrize("options", [{"factor": 4}, {"fps": 60, "dedup": True}])
def test_batched_output_matches_unbatched_output(tmp_path, model, options):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(7, speed=3) + make_panning_frames(4, seed=1))
    unbatched, batched = (
        run_interpolation(clip, tmp_path / f"{size}.mkv", model, lossless=True, batch=size, **options).output
        for size in (1, 3)
    )
    assert read_frame_times(unbatched) == read_frame_times(batched)
    for expected, actual in zip(read_frames(unbatched), read_frames(batched), strict=True):
        assert np.abs(flatten_samples(expected) - flatten_samples(actual)).mean() < 0.2


def test_renderer_halves_batch_size_on_out_of_memory(tmp_path, model, monkeypatch):
    prepare_frame = model.prepare_frame
    batch_sizes = []

    def prepare_with_memory_limit(pixels):
        batch_sizes.append(len(pixels))
        if len(pixels) > 2:
            raise MemoryError
        return prepare_frame(pixels)

    monkeypatch.setattr(model, "prepare_frame", prepare_with_memory_limit)
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(10))
    assert run_interpolation(clip, model=model, batch=8).frames == 20
    assert batch_sizes[:3] == [8, 4, 2]
