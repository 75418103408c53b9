"""Decoding sources into RGB arrays."""

from itertools import islice

import numpy as np
import pytest

from mvfi_cli.common.options import InputOptions
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.decode.rgb import decode_rgb_frames
from tests.support.clips import add_alpha_channel, make_panning_frames, write_clip, write_image


def decode_path(path, start_index=0):
    return decode_rgb_frames(open_source([str(path)], InputOptions()), start_index)


@pytest.mark.parametrize("start_index", [0, 1, 77])
def test_decodes_video_from_start_index(tmp_path, start_index):
    frames = make_panning_frames(80)
    clip = write_clip(tmp_path / "a.mp4", frames, codec="libx264rgb", pix_fmt="rgb24", options={"crf": "0"}, gop_size=9)
    actual = list(islice(decode_path(clip, start_index), 3))
    assert actual[0].dtype == np.uint8
    assert np.array_equal(actual, frames[start_index : start_index + 3])


def test_decodes_image_directory_over_black(tmp_path):
    frames = add_alpha_channel(make_panning_frames(4))
    for number, frame in enumerate(frames, 8):
        write_image(tmp_path / f"{number}.png", frame, "rgba")
    expected = [frame[..., :3] * (frame[..., 3:] / 255) for frame in frames[1:]]
    np.testing.assert_allclose(list(decode_path(tmp_path, 1)), expected, atol=1.5)
