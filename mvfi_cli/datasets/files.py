"""File access shared by the dataset readers. Nothing here needs PyAV."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

from mvfi_models.errors import MvfiError


def read_rgb_image(path: Path) -> np.ndarray:
    """Return the image at `path` as uint8 RGB (H, W, 3). Raises `MvfiError` if it is missing or cannot be decoded."""
    try:
        encoded = np.fromfile(path, np.uint8)
    except OSError as error:
        raise MvfiError(f"cannot read {path}: {error.strerror}") from error
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR) if encoded.size else None
    if image is None:
        raise MvfiError(f"{path} is not a readable image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def read_list_file(path: Path) -> list[str]:
    """Return the nonblank lines of `path`, stripped and with forward slashes. Raises `MvfiError` if it is not UTF-8."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise MvfiError(f"{path} is not text in UTF-8") from None
    return [line.strip().replace("\\", "/") for line in lines if line.strip()]


def map_uint8_array(path: Path) -> np.ndarray:
    """Map the uint8 `.npy` file at `path` read-only. Unlike `np.load`'s mapping, torch's holds no file descriptor."""
    layout = np.lib.format.open_memmap(path, mode="r")
    content = torch.from_file(str(path), shared=False, size=layout.offset + layout.size, dtype=torch.uint8)
    array = content.numpy()[layout.offset :].reshape(layout.shape)
    array.flags.writeable = False
    return array


def glob_visible(directory: Path, pattern: str) -> Iterator[Path]:
    """Yield the matches of `pattern` in sorted order, without hidden files such as macOS's `._*` resource forks."""
    return (path for path in sorted(directory.glob(pattern)) if not path.name.startswith("."))


def resolve_subdirectory(root: Path, name: str) -> Path:
    """Return `root / name` if that is a directory, else `root`: users pass a dataset's root or that subdirectory."""
    return root / name if (root / name).is_dir() else root
