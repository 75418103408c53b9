"""Generating small test clips, interpolating them with a fake model, and reading the output."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from mvfi_cli import interpolate_video
from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.job import Job
from mvfi_cli.media.frames.layout import get_layout, get_planes
from mvfi_cli.media.frames.libav import open_input
from tests.support.fake_model import CrossFadeModel

SAMPLE_RATE = 48000
ASS_HEADER = (
    b"[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\nFormat: Name, Fontname, Fontsize\nStyle: Default,Arial,16\n\n"
    b"[Events]\nFormat: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
)
_DEFAULT_CODECS = {".mkv": "ffv1", ".webm": "libvpx-vp9", ".y4m": "rawvideo"}


@cache
def make_texture(seed, sigma=2.0):
    """Return tileable uint8 RGB noise, shaped (256, 256, 3) and blurred by a Gaussian of `sigma` pixels."""
    spectrum = np.fft.rfft2(np.random.default_rng(seed).normal(size=(3, 256, 256)))
    frequency = np.hypot(np.fft.fftfreq(256)[:, None], np.fft.rfftfreq(256))
    blurred = np.fft.irfft2(spectrum * np.exp(-2 * (np.pi * sigma * frequency) ** 2))
    return np.clip(128 + 40 * blurred / blurred.std(), 0, 255).astype(np.uint8).transpose(1, 2, 0)


def make_panning_frames(frame_count, width=64, height=48, speed=2, seed=0):
    """Return uint8 RGB arrays of a texture that moves left by `speed` pixels per frame."""
    y = np.arange(height)[:, None] % 256
    return [make_texture(seed)[y, (np.arange(width) + speed * index) % 256] for index in range(frame_count)]


def add_alpha_channel(frames):
    """Return RGB `frames` as RGBA: opaque in a band that moves down, transparent above and half transparent below."""
    rgba_frames = []
    for index, frame in enumerate(frames):
        alpha = np.zeros((*frame.shape[:2], 1), np.uint8)
        alpha[8 + 2 * index :] = 255
        alpha[24 + 2 * index :] = 128
        rgba_frames.append(np.concatenate([frame, alpha], axis=-1))
    return rgba_frames


def to_video_frame(image, pix_fmt=None):
    """Return `image`, an RGB or RGBA array or a frame, as an `av.VideoFrame` in `pix_fmt`."""
    if not isinstance(image, av.VideoFrame):
        image = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24" if image.shape[2] == 3 else "rgba")
    return image.reformat(format=pix_fmt)


def make_noise_frame(pix_fmt, width, height, seed=0):
    """Return a frame of uniform noise over all levels, also outside the nominal range. Alpha is never zero."""
    frame = av.VideoFrame(width, height, pix_fmt)
    rng = np.random.default_rng(seed)
    level_count = 1 << get_layout(pix_fmt).bit_depth
    for index, plane in enumerate(get_planes(frame)):
        min_level = 1 if index == 3 else 0
        plane[:] = rng.integers(min_level, level_count, plane.shape)
    return frame


@dataclass
class AudioTrack:
    """A mono 440 Hz tone for `write_clip`. Times are in seconds."""

    seconds: float
    codec: str = "aac"
    start: float = 0
    language: str = "eng"
    silent_until: float = 0

    def add_stream(self, output):
        stream = output.add_stream(self.codec, SAMPLE_RATE, layout="mono")
        stream.metadata["language"] = self.language
        return stream

    def create_packets(self, stream):
        time = np.arange(round(self.seconds * SAMPLE_RATE)) / SAMPLE_RATE
        tone = np.where(time >= self.silent_until, 0.5 * np.sin(2 * np.pi * 440 * time), 0)
        frame = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        frame.time_base = Fraction(1, SAMPLE_RATE)
        frame.pts = round(self.start * SAMPLE_RATE)
        return stream.encode(frame) + stream.encode(None)


@dataclass
class SubtitleTrack:
    """ASS subtitles for `write_clip`. Each of `cues` is (start seconds, end seconds, text)."""

    cues: list
    language: str = "fra"
    forced: bool = False

    def add_stream(self, output):
        stream = output.add_stream("ass")
        stream.codec_context.subtitle_header = ASS_HEADER
        stream.metadata["language"] = self.language
        stream.disposition = av.stream.Disposition.forced.value if self.forced else 0
        return stream

    def create_packets(self, stream):
        packets = []
        for index, (start, end, text) in enumerate(self.cues):
            packet = av.Packet(f"{index},0,Default,,0,0,0,,{text}".encode())
            packet.stream = stream
            packet.time_base = Fraction(1, 1000)
            packet.pts = packet.dts = round(1000 * start)
            packet.duration = round(1000 * (end - start))
            packets.append(packet)
        return packets


def write_clip(
    path,
    frames,
    rate=25,
    codec=None,
    pix_fmt="yuv420p",
    times=None,
    tracks=(),
    options=None,
    prepare=None,
    **codec_settings,
):
    """Encode `frames` and `tracks` to `path` and return the path.

    `times` holds the start of each frame and the end of the last, in seconds. `options` are the encoder's options and
    `codec_settings` attributes of its context. `prepare(output, stream)` runs before the header is written.
    """
    path = Path(path)
    codec = codec or _DEFAULT_CODECS.get(path.suffix, "libx264")
    frames = [to_video_frame(frame, pix_fmt) for frame in frames]
    time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
    timestamps = [round(time * 1000) for time in times] if times else range(len(frames) + 1)
    durations = {start: end - start for start, end in pairwise(timestamps)}
    with av.open(f"file:{path}", "w") as output:
        stream = output.add_stream(codec, rate, options=options)
        settings = {"width": frames[0].width, "height": frames[0].height, "pix_fmt": pix_fmt, "time_base": time_base}
        for key, value in (settings | codec_settings).items():
            setattr(stream.codec_context, key, value)
        if prepare:
            prepare(output, stream)
        track_streams = [track.add_stream(output) for track in tracks]
        output.start_encoding()
        packets = []
        for frame, pts in zip(frames, timestamps, strict=False):
            frame.pts = pts
            frame.time_base = time_base
            frame.pict_type = 0
            packets += stream.encode(frame)
        packets += stream.encode(None)
        for packet in packets:
            packet.duration = durations[packet.pts]
        for track, track_stream in zip(tracks, track_streams, strict=True):
            packets += track.create_packets(track_stream)
        output.mux(sorted(packets, key=lambda packet: to_seconds(packet.dts, packet)))
    return path


def write_image(path, image, pix_fmt="rgb24", codec="png"):
    """Encode `image` to `path`, creating its directory, and return the path."""
    path = Path(path)
    frame = to_video_frame(image, pix_fmt)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = pix_fmt
    encoder.time_base = Fraction(1)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None))))
    return path


def to_seconds(timestamp, owner):
    """Convert `timestamp` from the time base of `owner`, a stream or a packet."""
    return timestamp * Fraction(owner.time_base.numerator, owner.time_base.denominator)


def open_container(path):
    return open_input(Path(path))


def read_frames(path):
    with open_container(path) as container:
        return list(container.decode(video=0))


def read_frame_times(path):
    """Return the PTS of each video frame of `path` in seconds."""
    with open_container(path) as container:
        stream = container.streams.video[0]
        return [to_seconds(frame.pts, stream) for frame in container.decode(stream)]


def read_packet_times(path, **selection):
    """Return (start, end) in seconds for each packet of the stream that `selection`, such as `audio=0`, selects."""
    with open_container(path) as container:
        return [
            (to_seconds(packet.pts, packet), to_seconds(packet.pts + (packet.duration or 0), packet))
            for packet in container.demux(**selection)
            if packet.size
        ]


def read_audio(path):
    """Return the start in seconds, the mono float samples and the sample rate of the first audio stream of `path`."""
    with open_container(path) as container:
        frames = list(container.decode(audio=0))
        resampler = av.AudioResampler("flt", "mono")
        start = to_seconds(frames[0].pts, container.streams.audio[0])
        samples = [resampled.to_ndarray()[0] for frame in frames for resampled in resampler.resample(frame)]
        return start, np.concatenate(samples), frames[0].sample_rate


def flatten_samples(frame):
    """Return all samples of `frame` as one integer array, plane by plane. Packed RGB is converted to planar first."""
    layout = get_layout(frame.format.name)
    if layout.color_model == "rgb":
        frame = frame.reformat(format=layout.pixel_format)
    return np.concatenate([plane.ravel() for plane in get_planes(frame)]).astype(int)


def are_frames_equal(first, second):
    """Return whether the frame lists `first` and `second` hold the same samples."""
    if len(first) != len(second):
        return False
    return all(map(np.array_equal, map(flatten_samples, first), map(flatten_samples, second)))


def run_interpolation(source, output=None, model=None, segment_frames=None, **options):
    """Interpolate `source` with `model`, by default a `CrossFadeModel`, and return the report."""
    model = model or CrossFadeModel()
    if segment_frames:
        job_options = Options.from_keywords(segment_frames=segment_frames, **options)
        return Job([str(source)], output and str(output), job_options).run(model)
    return interpolate_video(source, output, model=model, **options)
