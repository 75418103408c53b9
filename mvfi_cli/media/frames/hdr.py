"""HDR10 static metadata: parsed from frame side data and formatted as encoder parameters."""

import struct
from dataclasses import dataclass
from fractions import Fraction

# H.264 and HEVC store chromaticity and luminance as integers with these denominators.
_CHROMATICITY_SCALE = 50000
_LUMINANCE_SCALE = 10000
# The names of each encoder's mastering display and content light level parameters.
_PARAMETER_NAMES = {
    "libx264": ("mastering-display", "cll"),
    "libx265": ("master-display", "max-cll"),
    "libsvtav1": ("mastering-display", "content-light"),
}


@dataclass(frozen=True)
class HdrMetadata:
    """The mastering display color volume and the content light level of a stream."""

    mastering_display: tuple[Fraction, ...] | None
    """x and y of red, green, blue and white, then the minimum and maximum luminance in cd/m2."""
    light_level: tuple[int, ...] | None
    """MaxCLL and MaxFALL."""

    def format_encoder_parameters(self, encoder: str) -> list[str]:
        """Return `key=value` strings for the private parameter list of `encoder`: libx264, libx265 or libsvtav1."""
        display_key, light_key = _PARAMETER_NAMES[encoder]
        parameters = []
        if self.mastering_display:
            scales = [_CHROMATICITY_SCALE] * 8 + [_LUMINANCE_SCALE] * 2
            values = [
                f"{float(value):.5f}" if encoder == "libsvtav1" else round(value * scale)
                for value, scale in zip(self.mastering_display, scales, strict=True)
            ]
            parameters.append("{0}=G({3},{4})B({5},{6})R({1},{2})WP({7},{8})L({10},{9})".format(display_key, *values))
        if self.light_level:
            parameters.append("{}={},{}".format(light_key, *self.light_level))
        return parameters


def parse_hdr_metadata(mastering_display: bytes | None, light_level: bytes | None) -> HdrMetadata | None:
    """Parse FFmpeg's AVMasteringDisplayMetadata and AVContentLightMetadata. Return None if neither holds values."""
    display_values = None
    if mastering_display:
        *terms, has_primaries, has_luminance = struct.unpack_from("22i", mastering_display)
        if has_primaries or has_luminance:
            rationals = zip(terms[::2], terms[1::2], strict=True)
            display_values = tuple(Fraction(numerator, denominator or 1) for numerator, denominator in rationals)
    light_values = struct.unpack_from("2I", light_level) if light_level else None
    return HdrMetadata(display_values, light_values) if display_values or light_values else None
