"""The video and image encoders, and the settings that balance quality and speed for each."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
from av.codec import Capabilities

from mvfi_cli.common.options import EncoderOptions
from mvfi_cli.media.frames.float_frames import get_exr_pixel_formats
from mvfi_cli.media.frames.layout import Layout, get_layout
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_models.errors import UsageError

PRESETS = ("ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow")
DEFAULT_PRESET = "veryfast"
_H26X_MAX_CRF = 51
_MAX_GRAIN_CRF = 18  # a higher CRF requests a small file, and grain costs many bits
_SVT_MAX_FRAME_RATE = 240
_DEFAULT_BITS_PER_PIXEL = Fraction(3, 10)  # 37 Mb/s at 1080p and 60 fps
_MIN_DEFAULT_BIT_RATE = 1_000_000
# Planar frames convert to these pixel formats losslessly.
_PACKED_FORMATS = (
    *("rgb24", "bgr24", "bgr0", "rgba", "bgra"),
    *("rgb48be", "rgb48le", "rgba64be", "rgba64le", "gray16be"),
    *("rgb0", "argb", "nv12", "nv16", "p010le", "p210le", "uyvy422", "yuyv422"),
)
_Y4M_FORMATS = (
    *(f"yuv{chroma}p{depth}" for chroma in (420, 422, 444) for depth in ("", "9le", "10le", "12le", "14le", "16le")),
    *("yuv411p", "yuva444p", "gray", "gray10le", "gray12le", "gray16le"),
)
_VP9_FORMATS = (
    *(f"yuv{chroma}p{depth}" for chroma in (420, 422, 444) for depth in ("", "10le", "12le")),
    *("yuva420p", "gbrp"),
)


class QualityOption(NamedTuple):
    """The encoder option that `--crf` sets. `default` and `max_value` are in units of `--crf`."""

    name: str
    default: int
    max_value: int


class SpeedOption(NamedTuple):
    """The encoder option that `--preset` sets, and its value for each of `PRESETS`."""

    name: str
    values: tuple[str, ...]


class ParameterListOption(NamedTuple):
    """The option that takes an encoder's native parameter list, and the entries that the list always has."""

    name: str
    entries: tuple[str, ...]


@dataclass(frozen=True)
class Codec:
    """An FFmpeg encoder, its capabilities and its default settings."""

    family: str
    """The name that `--codec` accepts."""
    encoder: str
    """FFmpeg's name of the encoder."""
    base_settings: dict[str, str] = field(default_factory=dict)
    lossless_settings: dict[str, str] | None = None
    """The options that select its lossless mode, or None if it has none."""
    quality_option: QualityOption | None = None
    speed_option: SpeedOption | None = None
    parameter_list: ParameterListOption | None = None
    """The only way to write HDR10 metadata into the bitstream."""
    pixel_formats: tuple[str, ...] | None = None
    """Overrides FFmpeg's list of supported formats where that is missing or includes unusable ones."""
    requires_chroma_alignment: bool = False
    """Whether it rejects odd frame sizes with subsampled chroma."""
    is_hardware: bool = False
    min_crf: int = 0
    """Lower values of `--crf` are raised to this one, for encoders that treat 0 as unset."""
    crf_scale: int = 1
    """The encoder's quantizer steps per unit of `--crf`."""
    has_grain_tuning: bool = False
    bit_rate_settings: dict[str, str] | None = None
    """The options that select a target bit rate, besides the rate itself. None if it has no rate control."""
    is_generic: bool = False
    """Whether it is outside `CODECS`. A lossy one then gets a bit rate, since FFmpeg's default of 200 kb/s is low."""

    def list_pixel_formats(self) -> list[str]:
        """Return the pixel formats that `--pix-fmt` may name."""
        names = self.pixel_formats or _query_pixel_formats(self.encoder)
        packed_formats = [name for name in names if name in _PACKED_FORMATS]
        return list(dict.fromkeys([*self.get_formats_by_layout().values(), *packed_formats]))

    def get_formats_by_layout(self) -> dict[Layout, str]:
        """Return the encoder's input pixel format for each layout that it supports."""
        if self.family == "gif":
            return {Layout("rgb"): "pal8", Layout("rgb", has_alpha=True): "pal8"}
        if self.family == "webp":
            return {Layout("rgb"): "bgra"} | {get_layout(name): name for name in ("bgra", "yuv420p", "yuva420p")}
        if self.family == "exr":
            return get_exr_pixel_formats()
        names = self.pixel_formats or _query_pixel_formats(self.encoder)
        packed_formats = {get_layout(name): name for name in reversed(_PACKED_FORMATS) if name in names}
        planar_formats = {get_layout(name): name for name in names if get_layout(name).pixel_format == name}
        return packed_formats | planar_formats

    def build_settings(
        self,
        properties: VideoProperties,
        options: EncoderOptions,
        frame_rate: Fraction,
        *,
        allow_b_frames: bool,
        keep_captions: bool,
        profile: str | None = None,
    ) -> dict[str, str]:
        """Return the FFmpeg options that open this encoder. Raise UsageError if `options.crf` is out of range."""
        settings = dict(self.base_settings)
        if options.lossless:
            settings |= self.lossless_settings or {}
        elif self.bit_rate_settings is not None and (options.bitrate or self.is_generic):
            pixel_rate = properties.width * properties.height * frame_rate
            bit_rate = options.bitrate or max(_MIN_DEFAULT_BIT_RATE, round(pixel_rate * _DEFAULT_BITS_PER_PIXEL))
            settings |= self.bit_rate_settings | {"b": str(bit_rate)}
        else:
            settings |= self._build_quality_settings(options.crf)
        if self.speed_option:
            preset_index = PRESETS.index(options.preset or DEFAULT_PRESET)
            settings[self.speed_option.name] = self.speed_option.values[preset_index]
        if self.family in ("h264", "hevc"):
            if not self.is_generic or "a53cc" in list_option_names(self.encoder):
                settings["a53cc"] = "1" if keep_captions else "0"
            if not allow_b_frames:
                settings["bf"] = "0"
        if profile is not None:
            settings["profile"] = profile
        if self.family == "exr":
            settings["format"] = "half" if properties.layout.bit_depth == 16 else "float"
        overrides = dict(options.overrides)
        if self.parameter_list:
            entries = list(self.parameter_list.entries)
            if properties.hdr:
                entries += properties.hdr.format_encoder_parameters(self.encoder)
            if options.lossless and self.family == "hevc":
                entries.append("lossless=1")
            if self.encoder == "libsvtav1" and frame_rate > _SVT_MAX_FRAME_RATE:
                # The frame rate only guides rate control; the timestamps are in the container.
                entries += [f"fps-num={_SVT_MAX_FRAME_RATE}", "fps-denom=1"]
            if self.parameter_list.name in overrides:
                entries.append(overrides.pop(self.parameter_list.name))
            settings[self.parameter_list.name] = ":".join(entries)
        return settings | overrides

    def _build_quality_settings(self, requested_crf: float | None) -> dict[str, str]:
        option = self.quality_option
        if option is None:
            return {}
        crf = option.default if requested_crf is None else requested_crf
        if not 0 <= crf <= option.max_value:
            raise UsageError(f"--crf must be from 0 to {option.max_value} for {self.family}, got {crf:g}")
        quantizer = max(crf * self.crf_scale, self.min_crf)
        accepts_fractions = option.max_value == _H26X_MAX_CRF and option.name != "qp"
        settings = {option.name: f"{quantizer:g}" if accepts_fractions else str(round(quantizer))}
        if self.has_grain_tuning and quantizer <= _MAX_GRAIN_CRF:
            settings["tune"] = "grain"
        return settings


@cache
def _query_pixel_formats(encoder: str) -> tuple[str, ...]:
    if encoder not in av.codecs_available:
        return ()
    video_formats = av.Codec(encoder, "w").video_formats or ()
    # A format without components is a handle to a hardware surface.
    return tuple(video_format.name for video_format in video_formats if video_format.components)


@cache
def list_option_names(encoder: str) -> frozenset[str]:
    """Return the keys that `--encoder-option` may set for `encoder`."""
    if encoder not in av.codecs_available:
        return frozenset()
    options = av.CodecContext.create(encoder, "w").supported_options
    return frozenset(option.name for option in (*options.generic, *options.private))


def _define_nvenc_codec(family: str, default_crf: int, max_crf: int, crf_scale: int = 1) -> Codec:
    return Codec(
        family,
        f"{family}_nvenc",
        {"rc": "constqp"},  # NVENC's constant-quality mode is capped at the bit rate of the level it selects
        quality_option=QualityOption("qp", default_crf, max_crf),
        min_crf=1,
        crf_scale=crf_scale,
        speed_option=SpeedOption("preset", ("p1", "p2", "p4", "p4", "p5", "p5", "p6", "p7", "p7")),
        pixel_formats=("yuv420p",),
        requires_chroma_alignment=True,
        is_hardware=True,
        bit_rate_settings={"rc": "vbr"},
    )


def _define_generic_codec(encoder: av.Codec) -> Codec:
    family = _FAMILIES_BY_CANONICAL_NAME.get(encoder.canonical_name, encoder.canonical_name)
    is_lossless = encoder.lossless and not encoder.lossy
    return Codec(
        family,
        encoder.name,
        lossless_settings={} if is_lossless else None,
        requires_chroma_alignment=family in ("h264", "hevc", "av1"),
        is_hardware=bool(encoder.capabilities & (Capabilities.hardware | Capabilities.hybrid)),
        bit_rate_settings=None if is_lossless or family == "prores" else {},
        is_generic=True,
    )


_X264 = Codec(
    "h264",
    "libx264",
    lossless_settings={"qp": "0"},
    quality_option=QualityOption("crf", 17, _H26X_MAX_CRF),
    speed_option=SpeedOption("preset", PRESETS),
    has_grain_tuning=True,
    parameter_list=ParameterListOption("x264-params", ("stitchable=1",)),  # equal parameter sets in all segments
    bit_rate_settings={},
    requires_chroma_alignment=True,
)
CODECS = (
    _define_nvenc_codec("h264", 19, _H26X_MAX_CRF),
    _define_nvenc_codec("hevc", 21, _H26X_MAX_CRF),
    _define_nvenc_codec("av1", 22, 63, crf_scale=4),  # AV1's quantizer index ranges up to 255
    _X264,
    replace(_X264, encoder="libx264rgb"),
    Codec(
        "hevc",
        "libx265",
        lossless_settings={},
        quality_option=QualityOption("crf", 18, _H26X_MAX_CRF),
        speed_option=SpeedOption("preset", PRESETS),
        has_grain_tuning=True,
        parameter_list=ParameterListOption("x265-params", ("log-level=none", "open-gop=0", "info=0")),
        bit_rate_settings={},
        pixel_formats=tuple(name for name in _query_pixel_formats("libx265") if not get_layout(name).has_alpha),
        requires_chroma_alignment=True,
    ),
    Codec(
        "av1",
        "libsvtav1",
        quality_option=QualityOption("crf", 22, 63),
        min_crf=1,
        speed_option=SpeedOption("preset", ("12", "11", "10", "9", "8", "6", "5", "4", "2")),
        parameter_list=ParameterListOption("svtav1-params", ("irefresh-type=2",)),  # closed GOPs
        bit_rate_settings={},
        requires_chroma_alignment=True,
    ),
    Codec(
        "vp9",
        "libvpx-vp9",
        {"b": "0", "row-mt": "1", "auto-alt-ref": "0"},  # alternate reference frames break alpha
        lossless_settings={"lossless": "1"},
        quality_option=QualityOption("crf", 18, 63),
        speed_option=SpeedOption("cpu-used", ("8", "6", "5", "4", "3", "2", "1", "1", "0")),
        pixel_formats=_VP9_FORMATS,
        bit_rate_settings={},
    ),
    Codec("prores", "prores_ks", {"vendor": "apl0"}),
    Codec("dnxhr", "dnxhd", requires_chroma_alignment=True),
    Codec("ffv1", "ffv1", lossless_settings={}),
    Codec("png", "png", {"pred": "mixed", "compression_level": "3"}, lossless_settings={}),
    Codec("apng", "apng", {"pred": "mixed", "compression_level": "3"}, lossless_settings={}),
    Codec(
        "tiff",
        "tiff",
        {"compression_algo": "deflate"},
        lossless_settings={},
        pixel_formats=("rgb24", "rgba", "gray", "gray16le", "rgb48le", "rgba64le"),
    ),
    Codec("bmp", "bmp", lossless_settings={}, pixel_formats=("bgr24", "bgra")),
    Codec("dpx", "dpx", lossless_settings={}),
    Codec("tga", "targa", lossless_settings={}, pixel_formats=("bgr24", "bgra", "gray")),
    Codec("ppm", "ppm", lossless_settings={}),
    Codec("pgm", "pgm", lossless_settings={}),
    Codec("jpeg", "mjpeg", {"qmin": "2", "qmax": "2"}, pixel_formats=("yuv420p", "yuv422p", "yuv444p")),
    Codec("gif", "gif", {"global_palette": "0"}),
    Codec("webp", "libwebp", {"quality": "95"}, lossless_settings={"lossless": "1", "quality": "25"}),
    Codec("exr", "exr", {"compression": "zip16"}, lossless_settings={}),
    Codec("raw", "rawvideo", lossless_settings={}, pixel_formats=_Y4M_FORMATS),
)
_CODEC_ALIASES = {"h265": "hevc", "x265": "libx265", "x264": "libx264", "avc": "h264", "mjpeg": "jpeg"}
_FAMILIES_BY_CANONICAL_NAME = {"mjpeg": "jpeg"}
_LEGACY_NVENC_QUALITY = {"h264": 19, "hevc": 21, "av1": 24}


def get_legacy_codec(codec: Codec) -> Codec:
    """Return `codec` with the settings of mvfi 0.1.0."""
    codec = replace(codec, min_crf=0, crf_scale=1, has_grain_tuning=False)
    if codec.is_hardware:
        quality_option = QualityOption("cq", _LEGACY_NVENC_QUALITY[codec.family], _H26X_MAX_CRF)
        return replace(codec, base_settings={"rc": "vbr", "b": "0"}, quality_option=quality_option)
    if codec.family == "h264":
        return replace(codec, quality_option=QualityOption("crf", 18, _H26X_MAX_CRF))
    return codec


def find_codecs(name: str) -> list[Codec]:
    """Return the codecs that `--codec name` selects: a family, or one FFmpeg encoder. Raise UsageError if none."""
    name = _CODEC_ALIASES.get(name.lower(), name.lower())
    matches = [codec for codec in CODECS if name in (codec.family, codec.encoder)]
    if matches:
        return matches
    with suppress(ValueError):  # PyAV's error for an unknown encoder
        encoder = av.Codec(name, "w")
        if encoder.type == "video":
            return [_define_generic_codec(encoder)]
    raise UsageError(
        f"--codec must be h264, hevc, av1, vp9, prores, dnxhr, ffv1, png or a video encoder in PyAV, got {name!r}"
    )
