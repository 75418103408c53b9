"""The containers that mvfi writes, and the codecs that players support in each."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

MILLISECOND = Fraction(1, 1000)
GIF_MIN_DELAY = Fraction(1, 50)  # seconds; browsers replace a shorter frame delay with 100 ms
_GENERAL_MUXERS = ("mp4", "mov", "matroska", "webm", "avi", "mxf", "mpegts")


@dataclass(frozen=True)
class Container:
    """An output format and its capabilities."""

    name: str
    """The name shown in messages."""
    muxer: str
    """FFmpeg's name of the muxer."""
    video_codecs: tuple[str, ...]
    """Codec families in order of preference."""
    audio_encoder: str | None = None
    """The encoder for audio that cannot be copied. None if the container holds only a video stream."""
    playable_audio_codecs: frozenset[str] | None = None
    """The audio codecs that players support, if the muxer accepts more."""
    subtitle_encoder: str | None = None
    time_base: Fraction | None = None
    """Seconds per timestamp unit, if the format fixes it."""
    requires_constant_rate: bool = False
    supports_side_data: bool = False
    """Whether it stores a display matrix, cropping and HDR10 metadata."""
    muxer_options: dict[str, str] = field(default_factory=dict)

    def supports_family(self, family: str, is_requested: bool) -> bool:
        """Return whether to try the codec `family`. An uncommon one that `--codec` names is left to the muxer."""
        is_uncommon = is_requested and not is_common_family(family)
        return family in self.video_codecs or (is_uncommon and self.muxer in _GENERAL_MUXERS)

    @property
    def is_animation(self) -> bool:
        return self.muxer in ("gif", "apng", "webp")

    @property
    def is_image(self) -> bool:
        """Whether each frame is written as a separate image."""
        return self.muxer == "image2pipe"

    @property
    def is_mp4(self) -> bool:
        """Whether it belongs to the MP4 and QuickTime family."""
        return self.muxer in ("mp4", "mov", "3gp", "3g2")

    @property
    def is_video_only(self) -> bool:
        """Whether it cannot hold audio or any other stream."""
        return self.audio_encoder is None


MP4 = Container(
    "MP4",
    "mp4",
    ("h264", "hevc", "av1", "vp9"),
    audio_encoder="aac",
    playable_audio_codecs=frozenset({"aac", "mp3", "ac3", "eac3", "alac", "flac", "opus"}),
    subtitle_encoder="mov_text",
    supports_side_data=True,
)
MKV = Container(
    "MKV",
    "matroska",
    ("h264", "hevc", "av1", "vp9", "ffv1", "prores", "dnxhr"),
    audio_encoder="flac",
    subtitle_encoder="ass",
    time_base=MILLISECOND,
    supports_side_data=True,
)
GIF = Container("GIF", "gif", ("gif",), time_base=Fraction(1, 100))
APNG = Container("APNG", "apng", ("apng",), time_base=Fraction(1, 10000))
WEBP = Container("WebP", "webp", ("webp",), time_base=MILLISECOND)
Y4M = Container("y4m", "yuv4mpegpipe", ("raw",), requires_constant_rate=True, muxer_options={"strict": "unofficial"})
_MOV = replace(
    MP4, name="MOV", muxer="mov", video_codecs=("h264", "hevc", "prores", "png", "dnxhr"), playable_audio_codecs=None
)
_3GP = replace(MP4, name="3GP", muxer="3gp", video_codecs=("h264",), playable_audio_codecs=None)
_WEBM = replace(
    MKV, name="WebM", muxer="webm", video_codecs=("vp9", "av1"), audio_encoder="libopus", subtitle_encoder="webvtt"
)
_TS = Container(
    "MPEG-TS",
    "mpegts",
    ("h264", "hevc"),
    audio_encoder="aac",
    muxer_options={"mpegts_copyts": "0", "max_delay": "700000"},
)
_M2TS = replace(_TS, name="M2TS", audio_encoder="ac3", muxer_options=_TS.muxer_options | {"mpegts_m2ts_mode": "1"})
_FLV = Container(
    "FLV",
    "flv",
    ("h264",),
    audio_encoder="aac",
    playable_audio_codecs=frozenset({"aac", "mp3"}),
    time_base=MILLISECOND,
)
_AVI = Container("AVI", "avi", ("h264", "ffv1", "jpeg"), audio_encoder="pcm_s16le", requires_constant_rate=True)
MXF = Container(
    "MXF",
    "mxf",
    ("dnxhr", "prores"),
    audio_encoder="pcm_s24le",
    requires_constant_rate=True,
    muxer_options={"strict": "unofficial"},  # allows any frame rate
)

CONTAINERS_BY_SUFFIX = {
    ".mp4": MP4,
    ".m4v": MP4,
    ".mov": _MOV,
    ".3gp": _3GP,
    ".3g2": replace(_3GP, muxer="3g2"),
    ".mkv": MKV,
    ".webm": _WEBM,
    ".ts": _TS,
    ".mts": _M2TS,
    ".m2ts": _M2TS,
    ".flv": _FLV,
    ".avi": _AVI,
    ".mxf": MXF,
    ".gif": GIF,
    ".apng": APNG,
    ".png": APNG,
    ".webp": WEBP,
    ".y4m": Y4M,
}
_IMAGE_CODECS_BY_SUFFIX = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".bmp": "bmp",
    ".webp": "webp",
    ".exr": "exr",
    ".dpx": "dpx",
    ".tga": "tga",
    ".ppm": "ppm",
    ".pgm": "pgm",
}
IMAGE_CONTAINERS_BY_SUFFIX = {
    suffix: Container(family.upper(), "image2pipe", (family,), requires_constant_rate=True)
    for suffix, family in _IMAGE_CODECS_BY_SUFFIX.items()
}


def is_common_family(family: str) -> bool:
    """Return whether `video_codecs` determines which containers take the codec `family`."""
    return family in MKV.video_codecs or family in _MOV.video_codecs
