"""Conversion between planes and premultiplied RGBA."""

import os
import subprocess
import sys

import av
import numpy as np
import pytest
import torch

from mvfi_cli.media.frames.color import reference
from mvfi_cli.media.frames.color.converter import ColorConverter, compute_rgb_to_samples_matrix
from mvfi_cli.media.frames.layout import get_layout, get_planes
from mvfi_cli.media.frames.properties import BT601, BT709, BT2020, RANGE_FULL, RANGE_LIMITED, VideoProperties
from tests.support.clips import are_frames_equal, make_noise_frame

CPU = torch.device("cpu")
PIXEL_FORMATS = [
    *("yuv420p", "yuv422p", "yuv444p", "yuv440p", "yuv411p", "yuv410p", "yuva420p", "gray", "gbrp", "gbrap"),
    *("yuv420p10le", "yuv422p12le", "yuv444p16le", "yuva444p10le", "gray16le", "gbrap16le"),
]


def make_uniform_frame(levels):
    frame = av.VideoFrame(4, 4, "gbrap")
    for plane, level in zip(get_planes(frame), levels, strict=True):
        plane[:] = level
    return frame


@pytest.mark.parametrize("size", [(38, 22), (37, 19), (1, 1), (2, 3)])
@pytest.mark.parametrize("pix_fmt", PIXEL_FORMATS)
def test_round_trip_is_exact_at_every_level(pix_fmt, size):
    frame = make_noise_frame(pix_fmt, *size)
    if pix_fmt == "yuva420p":  # chroma is averaged with alpha weights, so it is exact only where alpha is uniform
        get_planes(frame)[3][:] = 77
    converter = ColorConverter(VideoProperties(*size, get_layout(pix_fmt)), CPU)
    assert are_frames_equal([converter.to_frame(converter.to_pixels(frame), frame)], [frame])


@pytest.mark.parametrize("pix_fmt", PIXEL_FORMATS)
def test_torch_reference_matches_cpu_kernels(pix_fmt):
    first = make_noise_frame(pix_fmt, 37, 19)
    second = make_noise_frame(pix_fmt, 37, 19, seed=1)
    properties = VideoProperties(37, 19, get_layout(pix_fmt))
    converter = ColorConverter(properties, CPU)
    affine = compute_rgb_to_samples_matrix(properties)

    expected_pixels = converter.to_pixels(first)
    actual_pixels = reference.to_pixels(get_planes(first), properties.layout, np.linalg.inv(affine), CPU)
    torch.testing.assert_close(actual_pixels, expected_pixels, atol=1e-5, rtol=0)

    blended = torch.lerp(expected_pixels, converter.to_pixels(second), 0.3)
    actual_planes = get_planes(second)
    reference.to_planes(blended, properties.layout, affine, actual_planes)
    for actual, expected in zip(actual_planes, get_planes(converter.to_frame(blended, first)), strict=True):
        assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("pix_fmt", "matrix", "color_range", "expected_levels"),
    [
        ("yuv420p", BT709, RANGE_LIMITED, (63, 102, 240)),
        ("yuv420p", BT601, RANGE_LIMITED, (81, 90, 240)),
        ("yuv420p", BT601, RANGE_FULL, (76, 85, 255)),
        ("yuv420p10le", BT2020, RANGE_LIMITED, (294, 387, 960)),
        ("gbrp", 0, RANGE_FULL, (0, 0, 255)),
    ],
)
def test_red_converts_to_standard_levels(pix_fmt, matrix, color_range, expected_levels):
    converter = ColorConverter(VideoProperties(4, 4, get_layout(pix_fmt), matrix, color_range), CPU)
    frame = converter.to_frame(torch.tensor([1.0, 0, 0, 1]).expand(1, 4, 4, 4), None)
    assert tuple(plane[0, 0] for plane in get_planes(frame)) == expected_levels


def test_color_of_transparent_pixels_does_not_affect_blend():
    transparent_green = make_uniform_frame((255, 0, 0, 0))
    red = make_uniform_frame((0, 0, 255, 254))
    converter = ColorConverter(VideoProperties(4, 4, get_layout("gbrap")), CPU)
    transparent_pixels = converter.to_pixels(transparent_green)
    blended = converter.to_frame((transparent_pixels + converter.to_pixels(red)) / 2, transparent_green)
    assert [plane[0, 0] for plane in get_planes(blended)] == [0, 0, 255, 127]
    assert are_frames_equal([converter.to_frame(transparent_pixels, transparent_green)], [transparent_green])


def test_conversion_keeps_the_thread_count_of_torch():
    program = """
import av, torch
from mvfi_cli.media.frames.color.converter import ColorConverter
from mvfi_cli.media.frames.layout import get_layout
from mvfi_cli.media.frames.properties import VideoProperties
torch.set_num_threads(1)
converter = ColorConverter(VideoProperties(16, 16, get_layout("yuv420p")), torch.device("cpu"))
converter.to_pixels(av.VideoFrame(16, 16, "yuv420p"))
assert torch.get_num_threads() == 1
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_NUM_THREADS": "2"}, check=True)
