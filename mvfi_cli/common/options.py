"""The options of a job, validated against mvfi's limits before any file is opened.

`interpolate_video` and the command line use the same field names.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from mvfi_cli.common.encoder_values import parse_bit_rate
from mvfi_cli.common.timecode import Timecode
from mvfi_models.errors import MvfiError, UsageError

MAX_FACTOR = 128
MAX_SHUTTER_ANGLE = 360
MAX_RATE = 1000  # Matroska's time base is one millisecond
MIN_RATE = Fraction(1, 10_000)
# An output may have this many frames per input frame, or MIN_OUTPUT_FRAME_LIMIT frames if that is more.
MAX_OUTPUT_FRAME_RATIO = 1000
MIN_OUTPUT_FRAME_LIMIT = 20_000
MAX_SIDE = 16384
MAX_PIXELS = 8192 * 8192
MIN_TILE_SIZE = 64
MAX_BATCH_SIZE = 64
MIN_CUT_THRESHOLD = 0.1
MAX_CUT_THRESHOLD = 10
SEGMENT_FRAMES = 240  # about x264's default keyframe interval, so segmenting does not raise the bit rate

Number = int | float | str | Fraction
Speed = Number | Mapping[float, Number] | Mapping[str, Number] | Sequence[tuple[Number, Number]]
"""A constant speed, a ramp as text, or a ramp's positions with their speeds."""

_RATE_PATTERN = re.compile(r"\d{1,9}(\.\d{1,20}|/[1-9]\d{0,8})?")
_RATIO_PATTERN = re.compile(r"\d{1,9}(\.\d{0,20}|/[1-9]\d{0,8})?|\.\d{1,20}")
_MAX_RATIO_DENOMINATOR = 10_000  # so that the float 1 / 3 means one third
_FRAME_NUMBER_PATTERN = re.compile(r"(\d{1,12})f")
_TIME_PATTERN = re.compile(r"(\d{1,6}:){0,2}(\d{1,9}(\.\d{0,20})?|\.\d{1,20}|\d{1,12}/[1-9]\d{0,11})")
# An NTSC rate is an integer times this ratio, and is usually written rounded: 23.976, 59.94.
_NTSC_RATIO = Fraction(1000, 1001)
_NTSC_TOLERANCE = Fraction(1, 200)


@dataclass(frozen=True)
class FrameNumber:
    """The position of the input frame `index`. The first frame has index 0."""

    index: int

    def __str__(self) -> str:
        return f"{self.index}f"


Position = Fraction | FrameNumber | Timecode
"""A position in the input. A Fraction is seconds."""


def parse_rate(value: Number, flag: str) -> Fraction:
    """Parse frames per second from `60`, `59.94` or `60000/1001`. Raise a UsageError that names `flag` if invalid."""
    text = str(value).strip()
    if not (_RATE_PATTERN.fullmatch(text) and MIN_RATE <= Fraction(text) <= MAX_RATE):
        limits = f"from {float(MIN_RATE)} to {MAX_RATE}"
        raise UsageError(f"{flag} must be a frame rate {limits}, such as 60 or 60000/1001, got {text!r}")
    rate = Fraction(text)
    ntsc_rate = round(rate) * _NTSC_RATIO
    if "." in text and ntsc_rate and abs(rate - ntsc_rate) < min(_NTSC_TOLERANCE, abs(rate - round(rate))):
        return ntsc_rate
    return rate.limit_denominator(1_000_000)


def parse_time(value: Number, flag: str) -> Fraction:
    """Parse seconds from `90`, `1:30` or `0:01:30.5`. Raise a UsageError that names `flag` if invalid."""
    text = str(value).strip()
    if not _TIME_PATTERN.fullmatch(text):
        raise UsageError(
            f"{flag} must be seconds (90 or 1:30.5), a frame number (120f) or a timecode (00:01:30:12), got {text!r}"
        )
    seconds = Fraction(0)
    for component in text.split(":"):
        seconds = 60 * seconds + Fraction(component)
    return seconds


def parse_position(value: Number, flag: str) -> Position:
    """Parse seconds, a frame number such as `120f`, or a timecode. Raise a UsageError that names `flag` if invalid."""
    text = str(value).strip()
    if match := _FRAME_NUMBER_PATTERN.fullmatch(text):
        return FrameNumber(int(match[1]))
    timecode = None if "." in text else Timecode.from_text(text)  # 0:01:30.5 is seconds
    return timecode or parse_time(value, flag)


def parse_ratio(value: Number, flag: str) -> Fraction:
    """Parse a factor or speed from `2`, `2.5` or `5/2`. Raise a UsageError that names `flag` if invalid."""
    text = str(value).strip()
    if not (_RATIO_PATTERN.fullmatch(text) and Fraction(1, MAX_FACTOR) <= Fraction(text) <= MAX_FACTOR):
        raise UsageError(f"{flag} must be from 1/{MAX_FACTOR} to {MAX_FACTOR}, such as 2.5 or 1/8, got {text!r}")
    return Fraction(text).limit_denominator(_MAX_RATIO_DENOMINATOR)


def parse_speed(value: Speed) -> tuple[tuple[Position, Fraction], ...]:
    """Return the positions and speeds of `0:1,2.5:0.125`, or one point for a constant. Raise UsageError if invalid."""
    points: list[Sequence[Number]]
    if isinstance(value, str) and (":" in value or "," in value):
        points = [point.rsplit(":", 1) for point in value.split(",")]
    elif isinstance(value, Mapping):
        points = list(value.items())
    elif isinstance(value, Sequence) and not isinstance(value, str):
        points = list(value)
    else:
        return ((Fraction(0), parse_ratio(value, "--speed")),)
    if len(points) < 2 or not all(isinstance(point, tuple | list) and len(point) == 2 for point in points):
        raise UsageError(
            f"--speed must be a number, or two or more TIME:SPEED points such as 0:1,2.5:0.125,4:1, got {value!r}"
        )
    return tuple((parse_position(time, "a time in --speed"), parse_ratio(speed, "--speed")) for time, speed in points)


@dataclass(frozen=True)
class InputOptions:
    """How the input is read. `start` and `end` are seconds; `input_fps` is the rate of images or a raw stream.

    `start_frame` and `end_frame` hold a range in frames, until `resolve_range` converts it to seconds of one source.
    """

    start: Fraction | None = None
    end: Fraction | None = None
    input_fps: Fraction | None = None
    start_frame: FrameNumber | Timecode | None = None
    end_frame: FrameNumber | Timecode | None = None
    cadence: bool = True
    """Whether to recover the frames' capture times from pulldown, padding and holds."""

    @classmethod
    def from_keywords(
        cls, *, start: Number | None = None, end: Number | None = None, input_fps: Number | None = None
    ) -> Self:
        """Parse positions and a rate that may be strings or plain numbers. Raise UsageError for an invalid value."""
        start_position = None if start is None else parse_position(start, "--start")
        end_position = None if end is None else parse_position(end, "--end")
        return cls(
            input_fps=None if input_fps is None else parse_rate(input_fps, "--input-fps"),
            start=start_position if isinstance(start_position, Fraction) else None,
            end=end_position if isinstance(end_position, Fraction) else None,
            start_frame=None if isinstance(start_position, Fraction) else start_position,
            end_frame=None if isinstance(end_position, Fraction) else end_position,
        )

    def __post_init__(self) -> None:
        start = self.start or 0
        if self.end is not None and self.end <= start:
            raise UsageError(f"--end ({float(self.end)}) must be greater than --start ({float(start)})")


@dataclass(frozen=True)
class TimingOptions:
    """Which frames the output has, and when. A `factor` of 1 keeps the input's frame rate."""

    factor: int | Fraction | None = None
    fps: Fraction | None = None
    slow: bool = False
    loop: bool = False
    dedup: bool = False
    cuts: bool = True
    segment_frames: int = SEGMENT_FRAMES
    speed_points: tuple[tuple[Position, Fraction], ...] = ()
    """The playback speed at each position of the input. A single point is a constant speed."""
    shutter: Fraction | None = None
    """The shutter angle of the motion blur, in degrees."""
    cut_threshold: float = 1.0

    def __post_init__(self) -> None:
        if self.factor is not None and self.fps is not None:
            raise UsageError(f"specify either --factor ({self.factor}) or --fps ({self.fps}), not both")
        if not (
            isinstance(self.cut_threshold, int | float) and MIN_CUT_THRESHOLD <= self.cut_threshold <= MAX_CUT_THRESHOLD
        ):
            limits = f"from {MIN_CUT_THRESHOLD} to {MAX_CUT_THRESHOLD}"
            raise UsageError(f"--cut-threshold must be a number {limits}, got {self.cut_threshold!r}")
        if self.cut_threshold != 1 and not self.cuts:
            raise UsageError(f"specify either --cut-threshold ({self.cut_threshold}) or --no-cuts, not both")
        if self.segment_frames < 1:
            raise UsageError(f"segment_frames must be at least 1, got {self.segment_frames}")
        if self.slow and self.speed_points:
            raise UsageError("specify either --slow or --speed, not both")
        if self.slow and self.rate_multiplier <= 1:
            raise UsageError(f"with --slow, --factor must be greater than 1, got {self.factor}")
        times = [position for position, _ in self.speed_points if isinstance(position, Fraction)]
        if times != sorted(times):
            listed_times = ", ".join(f"{float(time):g}" for time in times)
            raise UsageError(f"the times in --speed must be in ascending order, got {listed_times} seconds")

    @property
    def rate_multiplier(self) -> int | Fraction:
        """`factor`, or its default: 1 if a speed is set, and otherwise 2."""
        return self.factor or (1 if self.speed_points else 2)

    @property
    def is_retimed(self) -> bool:
        """Whether a playback speed is requested."""
        return self.slow or bool(self.speed_points)

    @property
    def is_resampled(self) -> bool:
        """Whether the output has its own constant rate, instead of an integer number of frames per source frame."""
        return bool(self.fps or self.speed_points or self.shutter) or self.rate_multiplier.denominator > 1


@dataclass(frozen=True)
class EncoderOptions:
    """How the output is encoded. `compare` encodes each input frame to the left of the output frame."""

    codec: str | None = None
    crf: float | None = None
    preset: str | None = None
    lossless: bool = False
    compare: bool = False
    profile: str | None = None
    pix_fmt: str | None = None
    bitrate: int | None = None
    """Bits per second."""
    overrides: tuple[tuple[str, str], ...] = ()
    """The keys and values of `--encoder-option`."""
    mute: bool = False

    def __post_init__(self) -> None:
        if self.bitrate is not None and (self.lossless or self.crf is not None):
            raise UsageError("specify only one of --bitrate, --crf and --lossless")
        if self.lossless and self.crf is not None:
            raise UsageError(f"specify either --lossless or --crf ({self.crf}), not both")


@dataclass(frozen=True)
class InferenceOptions:
    """The tile size in pixels and the batch size in frames. None selects a value from the free memory."""

    tile: int | None = None
    batch: int | None = None

    def __post_init__(self) -> None:
        if self.tile is not None and self.tile < MIN_TILE_SIZE:
            raise UsageError(f"--tile must be at least {MIN_TILE_SIZE} pixels, got {self.tile}")
        if self.batch is not None and not 1 <= self.batch <= MAX_BATCH_SIZE:
            raise UsageError(f"--batch must be from 1 to {MAX_BATCH_SIZE} frames, got {self.batch}")


@dataclass(frozen=True)
class Options:
    """All options of one output. `label` overrides the `output_label` that is derived from the others."""

    input: InputOptions = InputOptions()
    timing: TimingOptions = TimingOptions()
    encoder: EncoderOptions = EncoderOptions()
    inference: InferenceOptions = InferenceOptions()
    label: str | None = None

    @classmethod
    def from_keywords(
        cls,
        *,
        start: Number | None = None,
        end: Number | None = None,
        input_fps: Number | None = None,
        factor: Number | None = None,
        fps: Number | None = None,
        slow: bool = False,
        speed: Speed | None = None,
        shutter: Number | None = None,
        mute: bool = False,
        loop: bool = False,
        dedup: bool = False,
        cuts: bool = True,
        cut_threshold: float = 1.0,
        cadence: bool = True,
        segment_frames: int = SEGMENT_FRAMES,
        codec: str | None = None,
        crf: float | None = None,
        preset: str | None = None,
        lossless: bool = False,
        compare: bool = False,
        profile: str | None = None,
        pix_fmt: str | None = None,
        bitrate: int | str | None = None,
        encoder_options: Mapping[str, object] | None = None,
        tile: int | None = None,
        batch: int | None = None,
    ) -> Self:
        """Parse and group the options of an interpolation job. Raise UsageError for an invalid value."""
        multiplier = None if factor is None else parse_ratio(factor, "--factor")
        if multiplier == 1 and speed is None and not (dedup or shutter):
            raise UsageError("--factor 1 changes nothing without --speed, --shutter or --dedup")
        output_rate = None if fps is None else parse_rate(fps, "--fps")
        bit_rate = None if bitrate is None else parse_bit_rate(bitrate)
        overrides = tuple((key, str(value)) for key, value in (encoder_options or {}).items())
        return cls(
            replace(InputOptions.from_keywords(start=start, end=end, input_fps=input_fps), cadence=cadence),
            TimingOptions(
                multiplier,
                output_rate,
                slow,
                loop,
                dedup,
                cuts,
                segment_frames,
                speed_points=() if speed is None else parse_speed(speed),
                shutter=None if shutter is None else _parse_shutter_angle(shutter),
                cut_threshold=cut_threshold,
            ),
            EncoderOptions(codec, crf, preset, lossless, compare, profile, pix_fmt, bit_rate, overrides, mute=mute),
            InferenceOptions(tile, batch),
        )

    @property
    def output_label(self) -> str:
        """The part of a default output name that describes the job, such as `x2` or `60fps.slow`."""
        if self.label:
            return self.label
        timing = self.timing
        label = f"{float(timing.fps):.5g}fps" if timing.fps else f"x{float(timing.rate_multiplier):.5g}"
        if timing.speed_points:
            speed_label = "ramp" if len(timing.speed_points) > 1 else f"speed{float(timing.speed_points[0][1]):.5g}"
            label = f"{label}.{speed_label}" if timing.fps or timing.factor else speed_label
        if timing.slow:
            label += ".slow"
        if self.encoder.compare:
            label += ".compare"
        return label


def _parse_shutter_angle(value: Number) -> Fraction | None:
    """Return the angle in degrees, or None for 0, which means no blur."""
    text = str(value).strip()
    if not (_RATIO_PATTERN.fullmatch(text) and Fraction(text) <= MAX_SHUTTER_ANGLE):
        raise UsageError(f"--shutter must be from 0 to {MAX_SHUTTER_ANGLE} degrees, such as 180, got {text!r}")
    return Fraction(text) or None


def check_frame_size(width: int, height: int, name: str) -> None:
    """Raise MvfiError if the frames of the input `name` exceed MAX_SIDE or MAX_PIXELS."""
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        limit = f"{MAX_SIDE} pixels per side and {MAX_PIXELS // 1_000_000} megapixels"
        raise MvfiError(f"{name} has frames of {width}x{height}; the limit is {limit}")
