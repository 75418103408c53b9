"""Writing cropping and HDR10 metadata to the container: MP4's `clap`, `mdcv` and `clli`, and Matroska's elements.

Muxers take these from the stream's coded side data, for which PyAV has no setter. It does copy all codec parameters
from one stream to another, so a Matroska header with the values is built in memory and demuxed as a template.
"""

import struct
from io import BytesIO

import av
from av.bitstream import BitStreamFilterContext

from mvfi_cli.media.frames.hdr import HdrMetadata
from mvfi_cli.media.frames.libav import open_input
from mvfi_cli.media.frames.properties import VideoProperties

# The template must have the target's codec, which a Video for Windows header can name for all of these.
_FOURCC_BY_FAMILY = {
    "h264": b"H264",
    "hevc": b"HEVC",
    "av1": b"AV01",
    "vp9": b"VP90",
    "prores": b"apch",
    "dnxhr": b"AVdn",
    "ffv1": b"FFV1",
    "png": b"MPNG",
}
# Element IDs of RFC 9559.
_EBML = "1A45DFA3"
_DOC_TYPE = "4282"
_SEGMENT = "18538067"
_CLUSTER = "1F43B675"
_TRACKS = "1654AE6B"
_TRACK_ENTRY = "AE"
_TRACK_NUMBER = "D7"
_TRACK_TYPE = "83"
_CODEC_ID = "86"
_CODEC_PRIVATE = "63A2"
_VIDEO = "E0"
_PIXEL_WIDTH = "B0"
_PIXEL_HEIGHT = "BA"
_PIXEL_CROP = ("54BB", "54AA", "54CC", "54DD")  # top, bottom, left, right
_COLOR = "55B0"
_MASTERING_METADATA = "55D0"
_LIGHT_LEVEL = ("55BC", "55BD")  # MaxCLL, MaxFALL
_MASTERING = (*(f"55D{index}" for index in range(1, 9)), "55DA", "55D9")  # in the order of `mastering_display`
_VIDEO_TRACK_TYPE = 1
_BITMAP_INFO_HEADER = struct.Struct("<IiiHH4s20x")


def can_write_side_data(family: str) -> bool:
    """Return whether `write_side_data` supports the codec `family`."""
    return family in _FOURCC_BY_FAMILY


def write_side_data(stream: av.VideoStream, family: str, properties: VideoProperties) -> None:
    """Set the cropping and HDR10 metadata of `properties` on `stream`, whose codec family is `family`.

    This resets the other codec parameters of `stream`, so call it before setting them.
    """
    if not (properties.crop or properties.hdr) or not can_write_side_data(family):
        return
    codec_context = stream.codec_context
    frame_rate = codec_context.framerate
    with open_input(BytesIO(_build_template(family, properties)), "matroska") as template:
        BitStreamFilterContext("null", template.streams.video[0], stream)
    codec_context.codec_tag = bytes(4)
    codec_context.framerate = frame_rate


def _build_template(family: str, properties: VideoProperties) -> bytes:
    video_elements = [
        _encode_element(_PIXEL_WIDTH, properties.width),
        _encode_element(_PIXEL_HEIGHT, properties.height),
    ]
    video_elements += map(_encode_element, _PIXEL_CROP, properties.crop or ())
    if properties.hdr:
        video_elements.append(_encode_hdr(properties.hdr))
    bitmap_header = _BITMAP_INFO_HEADER.pack(
        _BITMAP_INFO_HEADER.size, properties.width, properties.height, 1, 0, _FOURCC_BY_FAMILY[family]
    )
    track_elements = [
        _encode_element(_TRACK_NUMBER, 1),
        _encode_element(_TRACK_TYPE, _VIDEO_TRACK_TYPE),
        _encode_element(_CODEC_ID, b"V_MS/VFW/FOURCC"),
        _encode_element(_CODEC_PRIVATE, bitmap_header),
        _encode_element(_VIDEO, b"".join(video_elements)),
    ]
    tracks = _encode_element(_TRACKS, _encode_element(_TRACK_ENTRY, b"".join(track_elements)))
    header = _encode_element(_EBML, _encode_element(_DOC_TYPE, b"matroska"))
    return header + _encode_element(_SEGMENT, tracks + _encode_element(_CLUSTER, b""))


def _encode_hdr(hdr: HdrMetadata) -> bytes:
    elements = list(map(_encode_element, _LIGHT_LEVEL, hdr.light_level or ()))
    if hdr.mastering_display:
        values = map(_encode_element, _MASTERING, map(float, hdr.mastering_display))
        elements.append(_encode_element(_MASTERING_METADATA, b"".join(values)))
    return _encode_element(_COLOR, b"".join(elements))


def _encode_element(element_id: str, value: bytes | int | float) -> bytes:
    if isinstance(value, int):
        value = value.to_bytes(8)
    elif isinstance(value, float):
        value = struct.pack(">d", value)
    return bytes.fromhex(element_id) + b"\x01" + len(value).to_bytes(7) + value
