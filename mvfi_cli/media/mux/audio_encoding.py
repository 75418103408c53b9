"""Selecting the encoder, sample format and channel layout for an audio track that cannot be copied."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from io import BytesIO

import av
from av.container import OutputContainer

from mvfi_cli.media.encode.containers import Container
from mvfi_cli.media.frames.libav import open_input, open_output, read_packets
from mvfi_cli.media.mux.channel_layouts import ChannelMapping, Fidelity, list_mappings

BIT_RATE_PER_CHANNEL = 96_000  # transparent in AAC, Opus and AC-3
MIN_SAMPLE_RATE = 8000  # the lowest that common encoders and players support
_MXF_SAMPLE_RATE = 48000
_PROBE_SAMPLE_COUNT = 4096
_PCM = "pcm"  # a placeholder for the PCM encoder of the source's sample format
_DEFAULT_PCM_ENCODER = "pcm_s16le"
_PCM_BY_SAMPLE_FORMAT = {"u8": "pcm_s16le", "s16": "pcm_s16le", "s32": "pcm_s24le"}
# By muxer, for the layouts that the container's default encoder lacks.
_FALLBACK_ENCODERS = {
    "mp4": (_PCM, "libopus"),
    "mov": (_PCM,),
    "matroska": ("wavpack", _PCM),
    "mpegts": ("aac", "libopus"),
}
_LOSSLESS_CODECS = {"alac", "flac", "wavpack", "tta", "truehd", "mlp"}
_LOSSLESS_ENCODERS = {"mp4": ("alac", "flac", _PCM), "mov": ("alac", _PCM)}


@dataclass(frozen=True)
class AudioEncoding:
    """The configuration of the encoder of a converted audio track."""

    encoder: str
    sample_rate: int
    sample_format: str
    mapping: ChannelMapping

    def add_stream(self, output: OutputContainer) -> av.AudioStream:
        """Add an audio stream with this configuration to `output`."""
        stream = output.add_stream(self.encoder, self.sample_rate)
        assert isinstance(stream, av.AudioStream)
        stream.time_base = Fraction(1, self.sample_rate)
        codec_context = stream.codec_context
        codec_context.layout = self.mapping.target_layout
        codec_context.format = self.sample_format
        codec_context.bit_rate = BIT_RATE_PER_CHANNEL * codec_context.layout.nb_channels
        codec_context.time_base = Fraction(1, self.sample_rate)
        if self.encoder == "libopus" and self.mapping.target_layout.endswith(" channels"):
            codec_context.options = {"mapping_family": "255"}  # discrete channels
        elif self.encoder == "libopus" and codec_context.layout.nb_channels > 2:
            codec_context.options = {"mapping_family": "1"}  # the default family permutes the channels of 6.1
        return stream


def is_lossless_codec(codec_name: str) -> bool:
    """Return whether the audio codec or encoder `codec_name` is lossless."""
    return codec_name.startswith("pcm_") or codec_name in _LOSSLESS_CODECS


def select_audio_encoding(
    decoder: av.AudioCodecContext, container: Container, lossless: bool, is_playable: bool, layout: str | None = None
) -> AudioEncoding | None:
    """Return the encoding that best preserves the track in `container`, or None if no encoder accepts it.

    `lossless` prefers lossless encoders. `is_playable` means that players support the track's current codec in
    `container`; a lossless codec is then kept. `layout` overrides the decoder's, which is that of the first frame.
    """
    if not (container.audio_encoder and decoder.sample_rate and decoder.format and decoder.layout.nb_channels):
        return None
    codec_name = decoder.codec.canonical_name
    encoders: list[str] = []
    if is_playable and is_lossless_codec(codec_name):
        encoders.append(codec_name)
        if codec_name.startswith("pcm_") and container.muxer != "mpegts":
            encoders.append(_PCM)
    if lossless:
        encoders += _LOSSLESS_ENCODERS.get(container.muxer, ())
    encoders.append(_PCM if container.audio_encoder.startswith("pcm_") else container.audio_encoder)
    encoders += _FALLBACK_ENCODERS.get(container.muxer, ())
    pcm_encoder = _DEFAULT_PCM_ENCODER
    if lossless or is_lossless_codec(codec_name):
        pcm_encoder = _PCM_BY_SAMPLE_FORMAT.get(decoder.format.packed.name, "pcm_f32le")
    sample_rate = max(decoder.sample_rate, MIN_SAMPLE_RATE)
    muxer = container.muxer
    if muxer == "mxf":  # it takes only 48 kHz integer PCM, and no file without video, so WAV is probed instead
        encoders = ["pcm_s24le" if decoder.format.bits > 16 else "pcm_s16le"]
        sample_rate = _MXF_SAMPLE_RATE
        muxer = "wav"
    return _find_encoding(
        tuple(dict.fromkeys(pcm_encoder if name == _PCM else name for name in encoders)),
        layout or decoder.layout.name,
        sample_rate,
        decoder.format.bits,
        muxer,
        tuple(container.muxer_options.items()),
    )


@cache
def _find_encoding(
    encoders: tuple[str, ...],
    layout: str,
    sample_rate: int,
    bit_depth: int,
    muxer: str,
    muxer_options: tuple[tuple[str, str], ...],
) -> AudioEncoding | None:
    # A padded layout in the preferred codec plays in more players than the exact layout in a fallback codec.
    for fidelities in ((Fidelity.EXACT, Fidelity.PADDED), (Fidelity.UNLABELED,), (Fidelity.DOWNMIXED,)):
        for encoder in encoders:
            for fidelity in fidelities:
                if fidelity is Fidelity.PADDED and encoder.startswith("pcm_"):
                    continue  # silent channels cost as much as others, and FLAC stores the exact layout
                for mapping in list_mappings(layout, fidelity):
                    try:
                        encoding = _configure_encoder(encoder, sample_rate, bit_depth, mapping)
                        if mapping.accepts_decoded_layout(_read_back_layout(encoding, muxer, dict(muxer_options))):
                            return encoding
                    except (av.FFmpegError, ValueError):  # PyAV raises ValueError for an unknown or unsupported codec
                        continue
    return None


def _configure_encoder(encoder: str, sample_rate: int, bit_depth: int, mapping: ChannelMapping) -> AudioEncoding:
    codec = av.Codec(encoder, "w")
    sample_rates = codec.audio_rates or [sample_rate]
    sample_formats = [sample_format.name for sample_format in codec.audio_formats or ()]
    preferred_format = "s32" if bit_depth > 16 else "s16"
    fallback_format = next((name for name in sample_formats if name.startswith("flt")), sample_formats[0])
    return AudioEncoding(
        encoder,
        min((rate for rate in sample_rates if rate >= sample_rate), default=max(sample_rates)),
        next((name for name in sample_formats if name.startswith(preferred_format)), fallback_format),
        mapping,
    )


def _read_back_layout(encoding: AudioEncoding, muxer: str, muxer_options: dict[str, str]) -> str:
    """Encode silence in memory and return its decoded layout. Encoders and muxers relabel some layouts silently."""
    file = BytesIO()
    with open_output(file, muxer, muxer_options) as output:
        stream = encoding.add_stream(output)
        output.start_encoding()
        frame = av.AudioFrame("s16", encoding.mapping.target_layout, _PROBE_SAMPLE_COUNT)
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        frame.sample_rate = encoding.sample_rate
        frame.pts = 0
        output.mux(stream.encode(frame) + stream.encode(None))
    file.seek(0)
    with open_input(file, "mov" if muxer in ("3gp", "3g2") else muxer) as probe_file:
        for packet in read_packets(probe_file, is_truncated=False):
            if isinstance(packet.stream, av.AudioStream) and (frames := packet.stream.decode(packet)):
                return frames[0].layout.name
    raise ValueError(f"{encoding.encoder} cannot be read back from {muxer}")
