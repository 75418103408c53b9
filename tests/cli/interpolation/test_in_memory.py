"""`interpolate_frames`, and the ComfyUI node that calls it."""

import gc
import runpy
from itertools import count, islice
from math import ceil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import mvfi_models
from mvfi_cli import interpolate_frames, interpolate_video
from mvfi_models import MvfiError
from tests.support.clips import add_alpha_channel, make_panning_frames
from tests.support.fake_model import CrossFadeModel, CurvedMotionModel

CONVERTERS = {
    "uint8": lambda frame: frame,
    "negative-stride": lambda frame: frame[..., ::-1],
    "uint16": lambda frame: frame.astype(np.uint16) * 257,
    "float64": lambda frame: frame / 256,
    "float16-channels-first": lambda frame: (frame / 256).astype(np.float16).transpose(2, 0, 1),
    "gray": lambda frame: frame[..., 0],
    "gray-with-axis": lambda frame: frame[..., :1],
    "tensor-uint8": torch.tensor,
    "tensor-with-gradient": lambda frame: (torch.tensor(frame) / 256).requires_grad_(),
    "tensor-with-batch-axis": lambda frame: torch.tensor(frame).permute(2, 0, 1)[None] / 256,
    "tensor-bfloat16": lambda frame: (torch.tensor(frame).permute(2, 0, 1) / 256).bfloat16(),
    "pil": Image.fromarray,
    "pil-gray": lambda frame: Image.fromarray(frame[..., 0]),
    "pil-alpha": lambda frame: Image.fromarray(frame).convert("RGBA"),
}


def to_float_array(image):
    return image.detach().double().numpy() if isinstance(image, torch.Tensor) else np.asarray(image, float)


def describe_image(image):
    attributes = ("size", "mode") if isinstance(image, Image.Image) else ("shape", "dtype")
    return type(image), *(getattr(image, name) for name in attributes)


def run_command_on_frames(directory, frames, **options):
    (directory / "input").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(directory / f"input/{index}.png")
    interpolate_video(directory / "input", directory / "output/%03d.png", **options)
    return [np.asarray(Image.open(path)) for path in sorted((directory / "output").iterdir())]


def make_clip_with_cut_and_repeats():
    frames = make_panning_frames(8) + [frame // 2 for frame in make_panning_frames(8, seed=1)]
    return [*frames[:3], *frames[2:]]


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        (make_clip_with_cut_and_repeats(), {"factor": 3, "loop": True}),
        (make_clip_with_cut_and_repeats(), {"input_fps": 16, "fps": 24, "dedup": True}),
        (make_clip_with_cut_and_repeats(), {"cuts": False, "cadence": False, "factor": 2.5}),
        (make_clip_with_cut_and_repeats()[8:10], {}),
        ([make_panning_frames(32)[index * 4 // 5] for index in range(40)], {"input_fps": 30, "fps": 60}),
        (add_alpha_channel(make_panning_frames(4)), {}),
        ([frame[..., 0] for frame in make_panning_frames(4)], {}),
    ],
    ids=["loop", "rates", "no-cuts", "pair", "periodic-repeats", "alpha", "gray"],
)
def test_pixels_equal_those_of_the_command(tmp_path, frames, options):
    expected = run_command_on_frames(tmp_path, frames, model=CurvedMotionModel(), **options)
    np.testing.assert_array_equal(list(interpolate_frames(frames, model=CurvedMotionModel(), **options)), expected)


def test_bundled_model_gives_pixels_of_the_command_with_tiles_and_batches(tmp_path):
    frames = make_panning_frames(4, 96, 64)
    options = {"model": mvfi_models.load("fast", "cpu"), "tile": 64, "batch": 2}
    expected = run_command_on_frames(tmp_path, frames, **options)
    np.testing.assert_array_equal(list(interpolate_frames(np.stack(frames), **options)), expected)


@pytest.mark.parametrize("convert_frame", CONVERTERS.values(), ids=CONVERTERS)
def test_output_has_format_of_input(convert_frame):
    inputs = [convert_frame(frame) for frame in make_panning_frames(3)]
    outputs = list(interpolate_frames(iter(inputs), model=CrossFadeModel()))
    assert [describe_image(output) for output in outputs] == [describe_image(inputs[0])] * 6
    first, second, third = map(to_float_array, inputs)
    np.testing.assert_array_equal(
        [to_float_array(outputs[index]) for index in (0, 2, 4, 5)], [first, second, third, third]
    )
    np.testing.assert_allclose(to_float_array(outputs[1]), (first + second) / 2, atol=first.max() / 255)


def test_palette_images_become_rgb():
    inputs = [Image.fromarray(frame).quantize() for frame in make_panning_frames(2)]
    assert next(interpolate_frames(inputs, model=CrossFadeModel())) == inputs[0].convert("RGB")


@given(st.integers(0, 9), st.integers(1, 60), st.integers(1, 60))
def test_frames_lie_at_exact_output_times(frame_count, input_fps, fps):
    frames = [np.full((8, 8, 3), index / 10) for index in range(frame_count)]
    outputs = interpolate_frames(frames, input_fps=input_fps, fps=fps, cuts=False, model=CrossFadeModel())
    positions = np.minimum(np.arange(ceil(frame_count * fps / input_fps)) * input_fps / fps, frame_count - 1)
    np.testing.assert_allclose([output.mean() for output in outputs], positions / 10, atol=2e-5)


def test_buffers_of_caller_are_not_shared():
    frames = make_panning_frames(4)
    buffer = np.empty_like(frames[0])

    def reuse_buffer():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    expected_frames = list(interpolate_frames(frames, model=CrossFadeModel()))
    for actual, expected in zip(
        interpolate_frames(reuse_buffer(), model=CrossFadeModel()), expected_frames, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
        actual[:] = 0


def test_endless_input_is_read_lazily_with_constant_memory():
    frames = make_panning_frames(128, 32, 32)
    indices = count()
    outputs = interpolate_frames((frames[index % 128] for index in indices), model=CrossFadeModel())
    live_frame_counts = []
    for output_count in (256, 512):
        assert sum(1 for _ in islice(outputs, output_count)) == output_count
        gc.collect()
        live_frame_counts.append(sum(type(item) is av.VideoFrame for item in gc.get_objects()))
    assert live_frame_counts[0] == live_frame_counts[1] > 0
    assert next(indices) < 384 + 64


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.full((2, 8, 8, 3), 200.0), r"frame 0 must have values in \[0, 1\], .* 0 to 255"),
        ([torch.zeros(3, 8, 8), -torch.ones(3, 8, 8)], "frame 1 must have values .* -1 to 1"),
        (np.full((2, 8, 8, 3), np.nan), "frame 0 has values that are not finite"),
        ([np.zeros((8, 8, 3)), np.zeros((8, 9, 3))], r"frame 1 must be float64 \(8, 8, 3\) like frame 0"),
        (np.zeros((2, 8, 8, 3), int), "must be uint8, uint16 or float, not int64"),
        (np.zeros((2, 8, 8, 5)), "with 1, 3 or 4 channels"),
        (np.zeros((2, 3, 8, 3)), "ambiguous; set channels_first"),
        (np.zeros((1, 2, 8, 8, 3)), "must be one nonempty image"),
        (np.zeros((8, 8, 3)), "not one image"),
        (["a.png"], "or a PIL image, not str"),
        ("clip.mp4", "use interpolate_video"),
        (None, "not NoneType"),
    ],
)
def test_error_names_invalid_frame(frames, message):
    with pytest.raises(ValueError, match=message) as raised:
        list(interpolate_frames(frames, model=CrossFadeModel()))
    assert isinstance(raised.value, MvfiError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 24}, "requires input_fps"),
        ({"factor": 0}, "factor must be from"),
        ({"model": "raft-s"}, "is for flow"),
    ],
)
def test_invalid_option_is_rejected_before_iteration(options, message):
    with pytest.raises(MvfiError, match=message):
        interpolate_frames([], **options)


def test_comfyui_node_runs_with_its_declared_inputs():
    module = runpy.run_path(str(Path(__file__).parents[3] / "examples/comfyui_node.py"))
    (node_class,) = module["NODE_CLASS_MAPPINGS"].values()
    _, *widgets = node_class.INPUT_TYPES()["required"].items()
    defaults = {name: spec[1]["default"] if len(spec) > 1 else spec[0][0] for name, spec in widgets}
    clip = torch.from_numpy(np.stack(make_panning_frames(5))) / 255
    with torch.inference_mode():  # as in ComfyUI
        images, fps = getattr(node_class(), node_class.FUNCTION)(images=clip[::2], **defaults)
    assert (images.shape, images.dtype, fps) == ((6, 48, 64, 3), torch.float32, 32)
    assert (images[:5] - clip).abs().mean() < 0.01
