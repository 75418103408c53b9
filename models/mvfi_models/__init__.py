"""mvfi's networks: tensors in, tensors out."""

from importlib import import_module
from typing import TYPE_CHECKING

from mvfi_models.errors import MvfiError

if TYPE_CHECKING:
    from mvfi_models.registry import build
    from mvfi_models.weights import load, save

__all__ = ["MvfiError", "build", "load", "save"]

_LAZY_EXPORTS = {"build": "mvfi_models.registry", "load": "mvfi_models.weights", "save": "mvfi_models.weights"}


def __getattr__(name: str) -> object:
    """Import `name` on first use: torch takes a second to import, and the CLI needs only `MvfiError` to start."""
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
