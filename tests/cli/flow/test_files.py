"""Reading and writing flow files."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

from mvfi_cli.flow.files import FLOW_ENCODERS, encode_flo, encode_kitti, encode_npy, encode_pfm, read_flow
from mvfi_models import MvfiError

ALL_ENCODERS = [*FLOW_ENCODERS.values(), encode_kitti]


@pytest.fixture
def flow():
    """A flow with invalid pixels, which every format represents exactly."""
    flow = (np.random.default_rng(0).uniform(-500, 500, (7, 9, 2)) * 64).round().astype(np.float32) / 64
    flow[1, 2] = np.nan
    flow[5:, 0] = np.nan
    return flow


@pytest.fixture
def decode_flow(tmp_path):
    def read_content(content):
        (tmp_path / "flow").write_bytes(content)
        return read_flow(tmp_path / "flow")

    return read_content


@pytest.mark.parametrize("encode_flow", ALL_ENCODERS)
def test_round_trip_preserves_values_and_invalid_pixels(decode_flow, flow, encode_flow):
    np.testing.assert_array_equal(decode_flow(encode_flow(flow)), flow, strict=True)


def test_opencv_reads_the_encoded_files(tmp_path, flow):
    for name, encode_flow in (("a.flo", encode_flo), ("a.pfm", encode_pfm), ("a.png", encode_kitti)):
        (tmp_path / name).write_bytes(encode_flow(flow))
    flo = cv2.readOpticalFlow(str(tmp_path / "a.flo"))
    pfm = cv2.imread(str(tmp_path / "a.pfm"), cv2.IMREAD_UNCHANGED)
    valid_mask, vertical, horizontal = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED).transpose(2, 0, 1)
    assert flo[0, 3].tolist() == pfm[0, 3, :0:-1].tolist() == flow[0, 3].tolist()
    assert flo[1, 2].min() > 1e9
    assert [horizontal[0, 3], vertical[0, 3]] == (flow[0, 3] * 64 + 2**15).tolist()
    assert (valid_mask[0, 3], valid_mask[1, 2]) == (1, 0)


@pytest.mark.parametrize("encode_flow", ALL_ENCODERS)
def test_every_truncation_is_rejected_without_stderr_output(decode_flow, flow, encode_flow, capfd):
    content = encode_flow(flow)
    for length in range(len(content)):
        with pytest.raises(MvfiError, match=r"is truncated|is not a flow file"):
            decode_flow(content[:length])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("encode_flow", FLOW_ENCODERS.values())
def test_trailing_data_is_rejected(decode_flow, flow, encode_flow):
    with pytest.raises(MvfiError, match="too long: a flow of 9x7"):
        decode_flow(encode_flow(flow) + bytes(8))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PIEH" + struct.pack("<ii", 2**31 - 1, 50), "2147483647x50; the limit"),
        (b"PIEH" + struct.pack("<ii", -4, 50), "a size of -4x50"),
        (b"PF\n90000 90000\n-1.0\n", "90000x90000; the limit"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBB", 90000, 9, 16, 2), "90000x9; the limit"),
        (encode_npy(np.zeros((1, 20000, 2))), "20000x1; the limit"),
        (b"Pf\n1 1\n-1.0\n\0\0\0\0", "disparity"),
        (cv2.imencode(".png", np.zeros((4, 4, 3), np.uint8))[1].tobytes(), "an image, not a flow"),
        (encode_npy(np.zeros((4, 5, 3))), r"\(4, 5, 3\); a flow is"),
    ],
    ids=range(8),
)
def test_error_names_invalid_size_or_content(decode_flow, content, message):
    with pytest.raises(MvfiError, match=message):
        decode_flow(content)


class UnpicklingMarker:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_object_array_is_not_unpickled(tmp_path):
    marker_path = tmp_path / "unpickled"
    np.save(tmp_path / "a.npy", np.full((2, 2, 2), UnpicklingMarker(marker_path)))
    with pytest.raises(MvfiError, match="truncated or corrupt"):
        read_flow(tmp_path / "a.npy")
    assert not marker_path.exists()
    np.load(tmp_path / "a.npy", allow_pickle=True)  # confirms that the marker detects unpickling
    assert marker_path.exists()


def test_corrupt_npy_header_is_read_or_rejected(decode_flow):
    rng = np.random.default_rng(0)
    original = encode_npy(np.zeros((4, 6, 2), np.float32))
    rejected_count = 0
    for _ in range(300):
        content = bytearray(original)
        content[rng.integers(6, 80)] = rng.choice(list(b"\0\n\t\xff'\"(){}[],:-#\\9b "))
        try:
            assert decode_flow(content).shape == (4, 6, 2)
        except MvfiError:
            rejected_count += 1
    assert rejected_count > 200


def test_big_endian_pfm_and_channel_first_npy_are_read(decode_flow, flow):
    big_endian = b"PF\r\n9 7\r\n1\r\n" + np.pad(flow[::-1], ((0, 0), (0, 0), (0, 1))).astype(">f4").tobytes()
    for content in (big_endian, encode_npy(flow.transpose(2, 0, 1)), encode_npy(flow.transpose(2, 0, 1)[None])):
        np.testing.assert_array_equal(decode_flow(content), flow)


def test_kitti_rejects_out_of_range_motion():
    with pytest.raises(MvfiError, match="512 pixels"):
        encode_kitti(np.full((2, 2, 2), 512.0))
