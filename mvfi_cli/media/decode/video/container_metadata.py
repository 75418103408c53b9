"""Reading the display metadata that only the container declares: cropping, and some codecs' color tags."""

import struct
from dataclasses import replace

import av

from mvfi_cli.media.frames.properties import MATRIX_RGB, RESERVED, UNSPECIFIED, Crop, VideoProperties

# These bitstreams cannot signal a matrix, and their decoders report BT.601 regardless of the container's tag.
_FIXED_MATRIX_CODECS = {"vp8", "theora", "mjpeg"}


def apply_container_metadata(properties: VideoProperties, stream: av.VideoStream) -> VideoProperties:
    """Return a frame's `properties`, completed from `stream`, whose decoder must not have been used yet."""
    decoder = stream.codec_context
    codec_name = decoder.codec.canonical_name
    properties = replace(properties, crop=_read_crop(decoder, properties))
    is_matrix_unknown = properties.matrix == UNSPECIFIED or codec_name in _FIXED_MATRIX_CODECS
    if properties.layout.color_model == "yuv" and is_matrix_unknown and _is_specified(decoder.colorspace):
        properties = replace(properties, matrix=int(decoder.colorspace))
    # VP8's decoder reports its clamping flag as the range.
    if decoder.color_range and (not properties.range or codec_name == "vp8"):
        properties = replace(properties, range=int(decoder.color_range))
    if properties.primaries == UNSPECIFIED and _is_specified(decoder.color_primaries):
        properties = replace(properties, primaries=int(decoder.color_primaries))
    if properties.transfer == UNSPECIFIED and _is_specified(decoder.color_trc):
        properties = replace(properties, transfer=int(decoder.color_trc))
    return properties


def _is_specified(code_point: int) -> bool:
    return code_point not in (MATRIX_RGB, UNSPECIFIED, RESERVED)


def _read_crop(decoder: av.VideoCodecContext, properties: VideoProperties) -> Crop | None:
    """Return None if there is no crop, or if it would leave no pixel."""
    side_data = decoder.coded_side_data.get("frame_cropping")
    if not side_data:
        return None
    crop = Crop(*struct.unpack_from("<4I", side_data))
    is_valid = crop.left + crop.right < properties.width and crop.top + crop.bottom < properties.height
    return crop if is_valid and any(crop) else None
