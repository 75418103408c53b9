"""HDR10 metadata, and a clip that contains it."""

from fractions import Fraction

from mvfi_cli.media.frames.hdr import HdrMetadata
from tests.support.clips import make_panning_frames, write_clip

_CHROMATICITIES = (Fraction(value, 50000) for value in (34000, 16000, 13250, 34500, 7500, 3000, 15635, 16450))
HDR10 = HdrMetadata(mastering_display=(*_CHROMATICITIES, Fraction(1, 200), Fraction(1000)), light_level=(1000, 400))
BT2020_PQ = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}


def write_hdr10_clip(path, frame_count):
    """Write 64x64 10-bit HEVC with the `BT2020_PQ` color tags and with `HDR10` in its bitstream."""
    options = {"x265-params": ":".join(["log-level=none", *HDR10.format_encoder_parameters("libx265")])}
    frames = make_panning_frames(frame_count, 64, 64)
    return write_clip(path, frames, codec="libx265", pix_fmt="yuv420p10le", options=options, **BT2020_PQ)
