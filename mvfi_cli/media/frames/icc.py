"""Attaching an ICC profile to a frame, so that every image of a sequence is displayed with the same colors."""

import struct
import zlib
from functools import cache

import av

from mvfi_cli.media.formats.image_headers import PNG_MAGIC
from mvfi_cli.media.frames.layout import get_planes

ICC_CODEC_FAMILIES = {"png", "apng", "jpeg", "webp"}
"""The codec families that store an ICC profile."""


def attach_icc_profile(frame: av.VideoFrame, profile: bytes) -> av.VideoFrame:
    """Return a copy of `frame` with `profile` as side data.

    PyAV cannot add side data to a frame but preserves it when scaling, so the copy is a scaled 1x1 PNG that has it.
    """
    template = _create_template_frame(profile)
    result = template.reformat(frame.width, frame.height, frame.format.name, interpolation="POINT")
    for target, source in zip(get_planes(result), get_planes(frame), strict=True):
        target[:] = source
    return result


@cache
def _create_template_frame(profile: bytes) -> av.VideoFrame:
    payloads = {
        b"IHDR": struct.pack(">2I5B", 1, 1, 8, 2, 0, 0, 0),
        b"iCCP": b"icc\0\0" + zlib.compress(profile),
        b"IDAT": zlib.compress(bytes(4)),
        b"IEND": b"",
    }
    chunks = (
        len(payload).to_bytes(4) + chunk_type + payload + zlib.crc32(chunk_type + payload).to_bytes(4)
        for chunk_type, payload in payloads.items()
    )
    return av.CodecContext.create("png", "r").decode(av.Packet(PNG_MAGIC + b"".join(chunks)))[0]
