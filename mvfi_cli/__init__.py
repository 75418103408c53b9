"""The command line, and the Python API for files (`interpolate_video`) and frames (`interpolate_frames`)."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mvfi_cli.interpolation.api import interpolate_video
    from mvfi_cli.interpolation.in_memory.api import interpolate_frames

__all__ = ["interpolate_frames", "interpolate_video"]

_LAZY_EXPORTS = {
    "interpolate_frames": "mvfi_cli.interpolation.in_memory.api",
    "interpolate_video": "mvfi_cli.interpolation.api",
}


def __getattr__(name: str) -> object:
    """Import the API on first use, so that `mvfi --help` loads neither PyAV nor torch."""
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
