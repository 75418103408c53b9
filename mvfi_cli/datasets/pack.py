"""Packs: the shots of footage in one small file, which can be read without PyAV.

A pack is a ZIP of short H.264 files, `train/N.mp4` and `validation/N.mp4`, with the format version as its comment.
"""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from mvfi_models.errors import MvfiError
from mvfi_models.files import write_file_atomically

PACK_SUFFIX = ".mvfipack"
ARCHIVE_COMMENT = b"mvfi pack 1"
SPLIT_NAMES = "train", "validation"
CRF = 21  # about 5 KiB per frame at 540p


def _encode_shot(shot: np.ndarray) -> bytes:
    import av
    from av.video.reformatter import Interpolation

    interpolation = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    height, width = (extent - extent % 2 for extent in shot.shape[1:3])
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        # Without psychovisual tuning and B-frames, all frames of a shot have about the same fidelity.
        stream = container.add_stream("libx264", 25, {"crf": str(CRF), "tune": "psnr", "bf": "0"})
        stream.codec_context.width = width
        stream.codec_context.height = height
        for image in shot:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image[:height, :width]), format="rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", interpolation=interpolation)))
        container.mux(stream.encode())
    return buffer.getvalue()


def write_pack(path: Path, training_shots: Sequence[np.ndarray], validation_shots: Sequence[np.ndarray]) -> None:
    """Atomically write a pack of shots, each uint8 RGB (frames, H, W, 3). Odd sizes are cropped to even ones."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = ARCHIVE_COMMENT
        for split_name, shots in zip(SPLIT_NAMES, (training_shots, validation_shots), strict=True):
            for index, shot in enumerate(shots):
                archive.writestr(f"{split_name}/{index}.mp4", _encode_shot(shot))
    write_file_atomically(path, buffer.getvalue())


def _decode_shot(content: bytes) -> np.ndarray:
    frames = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "shot.mp4")
        path.write_bytes(content)
        capture = cv2.VideoCapture(str(path))
        while (frame := capture.read()[1]) is not None:
            frames.append(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        capture.release()
    if not frames:
        raise zipfile.BadZipFile
    return np.stack(frames)


def read_pack(path: Path) -> list[list[np.ndarray]]:
    """Return [training shots, validation shots]. Raises `MvfiError` if `path` is corrupt or has another version."""
    try:
        with zipfile.ZipFile(path) as archive, ThreadPoolExecutor() as pool:
            if archive.comment != ARCHIVE_COMMENT:
                raise zipfile.BadZipFile
            splits = [[name for name in archive.namelist() if name.startswith(f"{split}/")] for split in SPLIT_NAMES]
            return [list(pool.map(_decode_shot, map(archive.read, names))) for names in splits]
    except zipfile.BadZipFile:
        raise MvfiError(f"{path} is corrupt, or is not a pack for this version of mvfi") from None
