"""The format of torch.save before torch 1.6, which RAFT's authors used and which newer torch cannot load safely."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

HEADER_PICKLE_COUNT = 3
ELEMENT_COUNT_BYTES = 8


def _rebuild_tensor(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object) -> Tensor:
    return storage.as_strided(size, stride, offset)


# The only globals that a file may reference.
ALLOWED_GLOBALS = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): _rebuild_tensor,
    ("torch", "FloatStorage"): torch.float32,
    ("torch", "HalfStorage"): torch.float16,
    ("torch", "LongStorage"): torch.int64,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, storages: dict[str, Tensor]) -> None:
        super().__init__(file)
        self.storages = storages

    def find_class(self, module: str, name: str) -> object:
        if (module, name) not in ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return ALLOWED_GLOBALS[module, name]

    def persistent_load(self, reference: tuple) -> Tensor:
        _, dtype, key, _, element_count, *_ = reference
        return self.storages.setdefault(key, torch.empty(element_count, dtype=dtype))


def read_legacy_checkpoint(path: Path) -> object:
    """Return the content of the checkpoint at `path`.

    The file holds a header, the content, the keys of its storages, and for each storage an element count and the
    elements. Raises `pickle.UnpicklingError` for a global outside `ALLOWED_GLOBALS`, and EOFError if it is truncated.
    """
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        *_, content, keys = (_RestrictedUnpickler(file, storages).load() for _ in range(HEADER_PICKLE_COUNT + 2))
        for key in keys:
            file.read(ELEMENT_COUNT_BYTES)
            buffer = storages.pop(key).view(torch.uint8).numpy()
            if file.readinto(buffer.data) != len(buffer):
                raise EOFError(f"storage {key} is truncated")
    if storages:
        raise EOFError(f"{len(storages)} storages are missing")
    return content
