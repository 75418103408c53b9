"""Flow file formats: Middlebury's .flo, KITTI's 16-bit PNG, PFM and .npy.

In memory a flow is float32 (H, W, 2) in pixels, with x to the right, y downward, and NaN at invalid pixels.
"""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from mvfi_cli.common.options import check_frame_size
from mvfi_models.errors import MvfiError

FLO_MAGIC = b"PIEH"
PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
NPY_MAGIC = b"\x93NUMPY"
FLO_HEADER_BYTES = 12
MAX_HEADER_BYTES = 128
PFM_HEADER_PATTERN = re.compile(rb"P([Ff])\s+(\d{1,10})\s+(\d{1,10})\s+([-+]?)[\d.eE+-]+(?:[ \t]*\r?\n|\s)")
# Middlebury's convention for invalid pixels.
MAX_VALID_COMPONENT = 1e9
INVALID_COMPONENT = 1e10
# KITTI stores each component as KITTI_OFFSET + KITTI_SCALE * pixels.
KITTI_OFFSET = 2**15
KITTI_SCALE = 64


def _create_corruption_error(path: Path) -> MvfiError:
    return MvfiError(f"{path} is truncated or corrupt")


def _check_dimensions(path: Path, width: int, height: int) -> None:
    if min(width, height) < 1:
        raise MvfiError(f"{path} is corrupt: its header declares a size of {width}x{height}")
    check_frame_size(width, height, str(path))


def _check_file_size(path: Path, expected_bytes: int, width: int, height: int) -> None:
    actual_bytes = path.stat().st_size
    if actual_bytes != expected_bytes:
        defect = "truncated" if actual_bytes < expected_bytes else "too long"
        raise MvfiError(
            f"{path} is {defect}: a flow of {width}x{height} requires {expected_bytes} bytes, got {actual_bytes}"
        )


def _read_floats(path: Path, offset: int, dtype: str, width: int, height: int, channel_count: int) -> np.ndarray:
    _check_dimensions(path, width, height)
    _check_file_size(path, offset + 4 * channel_count * width * height, width, height)
    return np.fromfile(path, dtype, offset=offset).reshape(height, width, channel_count)


def _read_flo(path: Path, header: bytes) -> np.ndarray:
    width, height = struct.unpack_from("<ii", header, len(FLO_MAGIC))
    return _read_floats(path, FLO_HEADER_BYTES, "<f4", width, height, 2)


def _read_pfm(path: Path, header: bytes) -> np.ndarray:
    match = PFM_HEADER_PATTERN.match(header)
    if not match:
        raise _create_corruption_error(path)
    channel_code, width, height, scale_sign = match.groups()
    if channel_code == b"f":
        raise MvfiError(f"{path} has one channel, like a disparity map; a PFM flow has three")
    dtype = "<f4" if scale_sign == b"-" else ">f4"
    values = _read_floats(path, match.end(), dtype, int(width), int(height), 3)
    return values[::-1, :, :2]  # PFM stores the bottom row first


def _read_npy(path: Path, header: bytes) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):
            array = np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError:
        raise
    except Exception as error:  # NumPy parses the header as Python source, and propagates any error of the parser
        raise _create_corruption_error(path) from error
    flow = array[0] if array.ndim == 4 and len(array) == 1 else array
    if flow.ndim != 3 or 2 not in flow.shape[::2] or flow.dtype.kind not in "fi":
        raise MvfiError(f"{path} holds {array.dtype} {array.shape}; a flow is numeric, (H, W, 2) or (2, H, W)")
    if flow.shape[2] != 2:
        flow = np.moveaxis(flow, 0, 2)
    height, width = flow.shape[:2]
    _check_dimensions(path, width, height)
    _check_file_size(path, array.offset + array.nbytes, width, height)
    return flow


def _has_valid_png_checksums(content: bytes) -> bool:
    """Verify each chunk's CRC-32 before decoding, because libpng prints its errors to standard error."""
    chunk_start = len(PNG_MAGIC)
    chunk_type = b""
    while chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">I4s", content, chunk_start)
        data_end = chunk_start + 8 + length
        (expected_checksum,) = struct.unpack_from(">I", content, data_end)
        if zlib.crc32(content[chunk_start + 4 : data_end]) != expected_checksum:
            return False
        chunk_start = data_end + 4
    return True


def _read_kitti(path: Path, header: bytes) -> np.ndarray:
    width, height, bit_depth, color_type = struct.unpack_from(">IIBB", header, 16)
    if (bit_depth, color_type) != (16, 2):
        raise MvfiError(f"{path} is an image, not a flow: a KITTI PNG has three channels of 16 bits")
    _check_dimensions(path, width, height)
    content = path.read_bytes()
    if not _has_valid_png_checksums(content):
        raise _create_corruption_error(path)
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None:
        raise _create_corruption_error(path)
    if len(np.unique(bgr[::8, ::8, 0])) > 2:
        raise MvfiError(f"{path} is an image, not a flow: in a KITTI PNG, blue is a binary mask of the valid pixels")
    return np.where(bgr[..., :1], (bgr[..., 2:0:-1].astype(np.float32) - KITTI_OFFSET) / KITTI_SCALE, np.nan)


_READERS_BY_MAGIC = {
    FLO_MAGIC: _read_flo,
    PNG_MAGIC: _read_kitti,
    NPY_MAGIC: _read_npy,
    b"PF": _read_pfm,
    b"Pf": _read_pfm,
}


def read_flow(path: Path) -> np.ndarray:
    """Read the flow in `path`, detecting the format from the content and validating the size before reading the data.

    Raises MvfiError if the file is missing, corrupt, too large or not a flow.
    """
    if not path.is_file():
        raise MvfiError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        with path.open("rb") as file:
            header = file.read(MAX_HEADER_BYTES)
        reader = next((reader for magic, reader in _READERS_BY_MAGIC.items() if header.startswith(magic)), None)
        if reader is None:
            raise MvfiError(f"{path} is not a flow file: expected .flo, KITTI PNG, PFM or .npy")
        with np.errstate(over="ignore", invalid="ignore"):
            flow = np.array(reader(path, header), np.float32, order="C")
    except OSError as error:
        raise MvfiError(f"cannot read {path}: {error.strerror}") from error
    except (struct.error, ValueError, EOFError) as error:
        raise _create_corruption_error(path) from error
    flow[~_compute_valid_mask(flow)] = np.nan
    return flow


def _compute_valid_mask(flow: np.ndarray) -> np.ndarray:
    is_in_range = np.abs(flow) <= MAX_VALID_COMPONENT
    return is_in_range[..., 0] & is_in_range[..., 1]


def encode_flo(flow: np.ndarray) -> bytes:
    """Encode `flow` as a Middlebury .flo file."""
    values = np.where(_compute_valid_mask(flow)[..., None], flow, INVALID_COMPONENT).astype("<f4")
    return FLO_MAGIC + struct.pack("<ii", *flow.shape[1::-1]) + values.tobytes()


def encode_pfm(flow: np.ndarray) -> bytes:
    """Encode `flow` as a little-endian PFM file whose third channel is zero."""
    values = np.pad(flow[::-1], ((0, 0), (0, 0), (0, 1))).astype("<f4")
    return f"PF\n{flow.shape[1]} {flow.shape[0]}\n-1.0\n".encode() + values.tobytes()


def encode_npy(flow: np.ndarray) -> bytes:
    """Encode `flow` as a float32 .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, flow.astype(np.float32))
    return buffer.getvalue()


def encode_kitti(flow: np.ndarray) -> bytes:
    """Encode `flow` as a 16-bit KITTI PNG. Raise MvfiError if a component is outside [-512, 512) pixels."""
    valid_mask = _compute_valid_mask(flow)[..., None]
    values = np.where(valid_mask, flow * KITTI_SCALE, 0).round() + KITTI_OFFSET
    if values.min() < 0 or values.max() >= 2 * KITTI_OFFSET:
        raise MvfiError(f"a KITTI PNG holds motion of at most {KITTI_OFFSET // KITTI_SCALE} pixels; write .flo instead")
    return cv2.imencode(".png", np.dstack([valid_mask, values[..., ::-1]]).astype(np.uint16))[1].tobytes()


# By suffix. KITTI is absent because a .png output is a visualization unless it is named by --kitti.
FLOW_ENCODERS: dict[str, Callable[[np.ndarray], bytes]] = {".flo": encode_flo, ".npy": encode_npy, ".pfm": encode_pfm}
