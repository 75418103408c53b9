"""Published checkpoints that are downloaded on first use."""

import hashlib
import sys
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import torch.hub

from mvfi_models.errors import MvfiError
from mvfi_models.runtime import get_cache_directory


class Download(NamedTuple):
    """A published checkpoint. `license_notice` is printed before the download."""

    url: str
    sha256: str
    license_notice: str


DOWNLOADS = {
    "raft-large": Download(
        "https://download.pytorch.org/models/raft_large_C_T_SKHT_V2-ff5fadd5.pth",
        "ff5fadd56d26b40647388883af1547351ea17868b765c05b27231e72dd16a322",
        "These weights are torchvision's, and not under mvfi's license. torchvision is BSD-3-Clause, but the terms of "
        "the training sets (FlyingChairs, FlyingThings3D, Sintel, KITTI, HD1K) may restrict commercial use.",
    ),
}


def fetch_checkpoint(name: str) -> Path:
    """Return the cached file of `DOWNLOADS[name]`, downloading it if it is missing or has the wrong SHA-256."""
    download = DOWNLOADS[name]
    path = get_cache_directory() / "models" / download.url.rpartition("/")[2]
    try:
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != download.sha256:
            path.parent.mkdir(parents=True, exist_ok=True)
            print(f"Downloading {name} from {download.url}\n{download.license_notice}", file=sys.stderr)
            torch.hub.download_url_to_file(download.url, str(path), hash_prefix=download.sha256)
    except (OSError, HTTPException, RuntimeError) as error:  # RuntimeError is a checksum mismatch
        raise MvfiError(f"cannot download {name}: {error}; try again, or save {download.url} as {path}") from error
    return path
