"""Planning a job before any frame is rendered: its container, encoder, tracks and timeline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from mvfi_cli.common.options import EncoderOptions, Options
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.decode.video.source import VideoSource
from mvfi_cli.media.encode.codecs import Codec, find_codecs
from mvfi_cli.media.encode.containers import GIF, WEBP, Container
from mvfi_cli.media.encode.encoder_policy import DEFAULT_POLICY, EncoderPolicy
from mvfi_cli.media.encode.encoding import Encoding
from mvfi_cli.media.encode.selection import EncoderCandidate, rank_encoders
from mvfi_cli.media.encode.validation import iter_option_steps, remove_explicit_settings, validate_encoder_options
from mvfi_cli.media.frames.icc import ICC_CODEC_FAMILIES
from mvfi_cli.media.frames.libav import open_input
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_cli.media.mux.audio_scan import widen_converted_tracks
from mvfi_cli.media.mux.conversion_warnings import describe_conversion, loses_channels
from mvfi_cli.media.mux.mux_probe import PROBE_ERRORS, MuxProbe, ProbeResult
from mvfi_cli.media.mux.muxer import MuxConfig
from mvfi_cli.media.mux.tags import convert_timecode, filter_copyable_tags, find_timecode, retime_chapters
from mvfi_cli.media.mux.tracks import StreamAction, TrackType, list_tracks, resolve_stream_actions
from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.naming import is_source_container
from mvfi_cli.media.output.timing import OutputTiming, TimeRange, compute_output_timing, find_time_range
from mvfi_models.errors import MvfiError, UsageError

_SIDE_DATA_WARNINGS = {
    "DOVI_RPU_BUFFER": "Dolby Vision metadata is per frame and is not kept; the base layer is",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata is per frame and is not kept; HDR10 is",
    "SPHERICAL": "360-degree video metadata is not kept",
    "STEREO3D": "stereo 3D metadata may not be kept",
}


class PlanCost(NamedTuple):
    """How much of the input a plan fails to preserve. Plans are compared by this tuple."""

    loss_count: int
    conversion_count: int


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs except the model. It can be pickled if the source is on disk."""

    source: Source
    options: Options
    destination: Destination
    properties: VideoProperties
    """The properties of the frames that the job processes."""
    timing: OutputTiming
    mux_config: MuxConfig
    warnings: list[str]
    """What the output does not preserve."""
    cost: PlanCost


class _ProbedEncoder(NamedTuple):
    """An encoder that has opened, and whose packets the muxer has accepted."""

    candidate: EncoderCandidate
    mux_config: MuxConfig
    probe: MuxProbe
    losses: list[str]
    """The losses of `candidate`, and those that `probe` detected."""


def make_plan(
    source: Source, candidates: list[Destination], options: Options, policy: EncoderPolicy = DEFAULT_POLICY
) -> Plan:
    """Return the plan for the first of `candidates` that preserves everything, or else the one of lowest cost.

    Raises MvfiError if `options` are invalid for `source`, or if no encoder can store it.
    """
    requested = options.encoder
    validate_encoder_options(requested)
    time_range = find_time_range(source, options.input)

    def find_plan(encoder_options: EncoderOptions) -> Plan | None:
        return _find_best_plan(source, candidates, time_range, replace(options, encoder=encoder_options), policy)

    if requested.codec is None and (requested.profile is not None or requested.overrides):
        # These settings apply to the default codec, and must not select another one that happens to accept them.
        default_plan = find_plan(replace(requested, profile=None, overrides=()))
        if default_plan:
            requested = replace(requested, codec=default_plan.mux_config.encoding.family)
            validate_encoder_options(requested)
    plan = find_plan(requested)
    if plan:
        return replace(plan, options=options)
    if find_plan(remove_explicit_settings(requested)):
        for step in iter_option_steps(requested):
            if not find_plan(step.options):
                raise UsageError(
                    f"with {step.argument}, {_describe_rejection(source.properties, candidates, step.options)}"
                )
    raise MvfiError(_describe_missing_encoder(source.properties, candidates, requested))


def _find_best_plan(
    source: Source, candidates: list[Destination], time_range: TimeRange, options: Options, policy: EncoderPolicy
) -> Plan | None:
    best_plan = None
    for destination in candidates:
        plan = _plan_destination(source, destination, time_range, options, policy)
        if plan and (best_plan is None or plan.cost < best_plan.cost):
            best_plan = plan
        if best_plan and not any(best_plan.cost):
            break
    return best_plan


def _describe_missing_encoder(
    properties: VideoProperties, candidates: list[Destination], options: EncoderOptions
) -> str:
    if options.codec and all(codec.is_hardware for codec in find_codecs(options.codec)):
        hardware = "an NVIDIA GPU whose NVENC" if options.codec.endswith("_nvenc") else "hardware whose driver"
        return f"--codec {options.codec} needs {hardware} supports this codec and frame size"
    message = _describe_rejection(properties, candidates, options)
    is_dnxhr = options.codec and find_codecs(options.codec)[0].family == "dnxhr"
    return f"{message}; DNxHR needs at least 256x120 pixels, in MOV, MXF or MKV" if is_dnxhr else message


def _describe_rejection(properties: VideoProperties, candidates: list[Destination], options: EncoderOptions) -> str:
    pixel_format = options.pix_fmt or properties.layout.pixel_format
    message = f"{properties.width}x{properties.height} {pixel_format} cannot be stored"
    if options.lossless:
        message += " without loss"
    if options.codec:
        message += f" as {options.codec}"
    if len(candidates) == 1:
        message += f" in {candidates[0].container.name}"
    return message


def _plan_destination(
    source: Source, destination: Destination, time_range: TimeRange, options: Options, policy: EncoderPolicy
) -> Plan | None:
    """Return the plan for `destination`, or None if none of its container's encoders can store `source`."""
    container = destination.container
    timing = compute_output_timing(source, destination, time_range, options.input, options.timing)
    encoder = min(
        _probe_encoders(source, container, timing, options, policy), key=lambda entry: len(entry.losses), default=None
    )
    if encoder is None:
        return None
    codec = encoder.candidate.codec
    mux_config = encoder.mux_config
    warnings = [f"{loss} cannot be kept in {container.name} as {codec.family}" for loss in encoder.losses]
    if _ignores_quality_options(codec, options.encoder):
        warnings.append(f"--crf and --preset have no effect on {codec.family}")
    if options.encoder.bitrate and codec.bit_rate_settings is None:
        warnings.append(f"--bitrate has no effect on {codec.family}")
    loss_count = len(warnings)
    conversion_warnings = []
    if isinstance(source, VideoSource):
        mux_config, lost_metadata = _add_source_streams(mux_config, source, timing, encoder.probe, options.encoder)
        dropped_tracks = [track for track in mux_config.tracks if track.action is StreamAction.DROP]
        lost_items = [track.label for track in dropped_tracks] + lost_metadata
        warnings += [f"{item} cannot be kept in {container.name}" for item in lost_items]
        conversions = (describe_conversion(track, container, options.timing.is_retimed) for track in mux_config.tracks)
        conversion_warnings = [warning for warning in conversions if warning]
        loss_count += sum(map(loses_channels, mux_config.tracks))
        # A camera's private data track does not justify switching to a less widely supported container.
        loss_count += sum(track.track_type is not TrackType.DATA for track in dropped_tracks)
    return Plan(
        source=source,
        options=options,
        destination=destination,
        properties=encoder.candidate.properties,
        timing=timing,
        mux_config=mux_config,
        warnings=[*timing.warnings, *warnings, *conversion_warnings, *_describe_side_data_losses(source, mux_config)],
        cost=PlanCost(loss_count, len(conversion_warnings)),
    )


def _ignores_quality_options(codec: Codec, options: EncoderOptions) -> bool:
    ignores_crf = options.crf is not None and codec.quality_option is None
    ignores_preset = bool(options.preset) and codec.speed_option is None
    return ignores_crf or ignores_preset


def _describe_side_data_losses(source: Source, mux_config: MuxConfig) -> list[str]:
    encoding = mux_config.encoding
    warnings = [warning for name, warning in _SIDE_DATA_WARNINGS.items() if name in source.side_data_types]
    if source.properties.icc_profile and encoding.family not in ICC_CODEC_FAMILIES:
        warnings.append("the ICC profile is not kept")
    if "A53_CC" in source.side_data_types and encoding.settings.get("a53cc") != "1":
        warnings.append("the closed captions in the video stream are not kept")
    return warnings


def _probe_encoders(
    source: Source, container: Container, timing: OutputTiming, options: Options, policy: EncoderPolicy
) -> Iterator[_ProbedEncoder]:
    """Yield the working encoders in ranked order, up to the first that preserves the pixel aspect ratio."""
    timeline = timing.timeline
    side_by_side = options.encoder.compare
    # At a variable rate, B-frames get decoding timestamps that make MP4 store a wrong duration.
    allow_b_frames = timeline.frame_duration is not None and not container.requires_constant_rate
    # Captions are side data of the source frames, which these options replace or drop.
    keep_captions = not (options.timing.is_resampled or options.timing.dedup or side_by_side)
    for candidate in rank_encoders(source, container, options.encoder, timing.frame_rate, policy):
        codec = candidate.codec
        properties = candidate.properties
        if side_by_side:
            properties = replace(properties, width=2 * properties.width)
        settings = codec.build_settings(
            properties,
            options.encoder,
            timing.frame_rate,
            allow_b_frames=allow_b_frames,
            keep_captions=keep_captions,
            profile=candidate.profile,
        )
        encoding = Encoding(
            container=container,
            family=codec.family,
            encoder=codec.encoder,
            pixel_format=candidate.pixel_format,
            properties=properties,
            settings=settings,
            frame_rate=timing.frame_rate,
            time_base=timeline.time_base,
        )
        mux_config = MuxConfig(encoding, timing.retiming, timing.retiming.to_output_time(timeline.origin))
        try:
            probe = MuxProbe(encoding)
            if container.video_codecs == ("tga",):  # it has no signature, so it cannot be read back from memory
                has_aspect_ratio = properties.sample_aspect_ratio in (None, 1)
            else:
                has_aspect_ratio = probe.probe_config(mux_config).has_aspect_ratio
        except (*PROBE_ERRORS, IndexError):  # some muxers write an unknown codec as a data stream
            continue
        if has_aspect_ratio:
            yield _ProbedEncoder(candidate, mux_config, probe, candidate.losses)
            return
        yield _ProbedEncoder(candidate, mux_config, probe, [*candidate.losses, "the pixel aspect ratio"])


def _add_source_streams(
    config: MuxConfig, source: VideoSource, timing: OutputTiming, probe: MuxProbe, options: EncoderOptions
) -> tuple[MuxConfig, list[str]]:
    """Return `config` with the tracks and metadata of `source`, and a list of the metadata that is lost."""
    container = config.encoding.container
    with open_input(source.files[0]) as input_container:
        tracks = list_tracks(
            input_container,
            source.stream_index,
            container,
            timing.retiming,
            is_same_container=is_source_container(source, container),
            lossless=options.lossless,
            mute=options.mute,
        )
        tag_names = {key.lower() for key in filter_copyable_tags(input_container.metadata)}
        has_chapters = bool(retime_chapters(input_container.chapters(), timing.retiming))
        timecode = find_timecode([*(stream.metadata for stream in input_container.streams), input_container.metadata])
    if timecode:
        offset_seconds = timing.timeline.origin - source.timing.first_frame_time
        timecode = convert_timecode(timecode, 1 / source.timing.frame_duration, timing.frame_rate, offset_seconds)
    loop_options = _build_loop_options(container, source.play_count)
    config = replace(config, source=source, timecode=timecode, muxer_options=loop_options)
    tracks = resolve_stream_actions(tracks, lambda subset: probe.can_mux_tracks(config, subset))
    tracks = widen_converted_tracks(tracks, source, container, options.lossless, timing.retiming.stop)
    config, result = _select_tag_format(replace(config, tracks=tracks), tag_names, probe)

    lost_metadata = []
    if timecode and not result.has_timecode:
        lost_metadata.append("the timecode")
    if has_chapters and not result.has_chapters:
        lost_metadata.append("the chapters")
    if lost_tags := tag_names - result.tag_names:
        lost_metadata.append(f"the tags {', '.join(sorted(lost_tags))}")
    return config, lost_metadata


def _select_tag_format(config: MuxConfig, tag_names: set[str], probe: MuxProbe) -> tuple[MuxConfig, ProbeResult]:
    """Return `config` with the muxer options that preserve the most of `tag_names`, and its probe result."""
    result = probe.probe_config(config)
    lost_count = len(tag_names - result.tag_names)
    if config.encoding.container.is_mp4 and lost_count:
        # QuickTime's free-form tags replace the iTunes list, which also stores the cover art.
        free_form_config = replace(config, muxer_options={"movflags": "use_metadata_tags"})
        free_form_result = probe.probe_config(free_form_config)
        if free_form_result.has_all_tracks and len(tag_names - free_form_result.tag_names) < lost_count:
            return free_form_config, free_form_result
    return config, result


def _build_loop_options(container: Container, play_count: int) -> dict[str, str]:
    """Return the muxer options that play an animation `play_count` times, where 0 loops forever."""
    if container is GIF:  # its option counts repeats: 0 loops forever, and -1 plays once
        return {"loop": str({0: 0, 1: -1}.get(play_count, play_count - 1))}
    if container is WEBP:
        return {"loop": str(play_count)}
    return {"plays": str(play_count)} if container.is_animation else {}
