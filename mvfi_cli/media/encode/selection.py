"""Ranking a container's encoders by how many of the source's video properties each preserves."""

from dataclasses import replace
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from mvfi_cli.common.options import EncoderOptions
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.encode.codecs import CODECS, Codec, find_codecs, get_legacy_codec, list_option_names
from mvfi_cli.media.encode.containers import MXF, Container
from mvfi_cli.media.encode.encoder_policy import EncoderPolicy
from mvfi_cli.media.encode.profiles import (
    describe_editing_codec,
    find_profile,
    format_profile_option,
    get_editing_family,
    select_default_profile,
)
from mvfi_cli.media.encode.stream_side_data import can_write_side_data
from mvfi_cli.media.frames.layout import Layout, find_closest_layout, get_layout
from mvfi_cli.media.frames.properties import BT601, RANGE_FULL, RANGE_LIMITED, VideoProperties

_MAX_PLAYABLE_BIT_DEPTH = 10
_H264_MAX_PLAYABLE_PIXELS = 4096 * 2304
_H264_MAX_MACROBLOCK_RATE = 2_073_600  # level 5.2, the highest that common decoders accept
_MACROBLOCK_SIZE = 16


class EncoderCandidate(NamedTuple):
    """A codec, and the result of encoding the source with it."""

    codec: Codec
    properties: VideoProperties
    """The properties of the frames that the job processes."""
    losses: list[str]
    """The properties of the source that are not preserved, worded for a warning."""
    pixel_format: str
    """The encoder's input format."""
    profile: str | None = None
    """The value of the encoder's `profile` option."""


def rank_encoders(
    source: Source, container: Container, options: EncoderOptions, frame_rate: Fraction, policy: EncoderPolicy
) -> list[EncoderCandidate]:
    """Return the encoders that can store `source` in `container`, best first. None has been opened yet."""
    properties = source.properties
    if options.compare or not container.supports_side_data:
        properties = properties.to_upright()
    target_layout = _select_target_layout(source, container, options.lossless)
    if options.pix_fmt and not options.lossless:
        target_layout = get_layout(options.pix_fmt)
    family_order = _list_preferred_families(source, container, target_layout, options.lossless)
    editing_family = None if policy.legacy or container.is_video_only else get_editing_family(source)
    exceeds_h264_level = _count_macroblocks(properties, options.compare) * frame_rate > _H264_MAX_MACROBLOCK_RATE
    if exceeds_h264_level and "hevc" in container.video_codecs and not policy.legacy:
        family_order.insert(family_order.index("h264"), "hevc")

    def compute_rank(candidate: EncoderCandidate) -> tuple[int, ...]:
        codec = candidate.codec
        layout = candidate.properties.layout
        loss_count = len(candidate.losses)
        if properties.hdr and container.supports_side_data and not codec.parameter_list:
            loss_count += 1  # some players read HDR10 metadata only from the bitstream
        return (
            codec.family != editing_family,
            loss_count,
            layout.color_model != target_layout.color_model,
            (layout.shift_x, layout.shift_y) != (target_layout.shift_x, target_layout.shift_y),
            family_order.index(codec.family) if codec.family in family_order else len(family_order),
            codec.is_hardware != (layout == target_layout),
        )

    candidates = []
    for codec in _list_allowed_codecs(options.codec, policy):
        if codec.family == "dnxhr" and not (options.codec or editing_family == "dnxhr" or container is MXF):
            continue  # only editing programs play it
        if candidate := _build_candidate(codec, container, properties, target_layout, options):
            candidates.append(_select_profile(candidate, source if editing_family else None, options))
    return sorted(candidates, key=compute_rank)


def _select_profile(
    candidate: EncoderCandidate, editing_source: Source | None, options: EncoderOptions
) -> EncoderCandidate:
    """Return `candidate` with its profile. An unrequested change of the codec of `editing_source` is a loss."""
    codec = candidate.codec
    if options.profile is None:
        profile = select_default_profile(codec.family, candidate.properties.layout, editing_source)
    else:
        profile = find_profile(codec.family, options.profile)
    option_value = format_profile_option(profile, codec.family, codec.encoder) if profile else options.profile
    losses = candidate.losses
    if editing_source and not (options.codec or options.profile or options.lossless):
        is_same_family = codec.family == get_editing_family(editing_source)
        if not (is_same_family and profile == find_profile(codec.family, editing_source.profile)):
            losses = [*losses, describe_editing_codec(editing_source)]
    return candidate._replace(profile=option_value, losses=losses)


def _list_allowed_codecs(requested_codec: str | None, policy: EncoderPolicy) -> list[Codec]:
    codecs = find_codecs(requested_codec) if requested_codec else list(CODECS)
    if policy.legacy:
        codecs = [get_legacy_codec(codec) for codec in codecs]
    software_codecs = [codec for codec in codecs if not codec.is_hardware]
    if software_codecs and not policy.allow_hardware:  # the list is empty if `--codec` names a hardware encoder
        return software_codecs
    return codecs


def _build_candidate(
    codec: Codec, container: Container, properties: VideoProperties, target_layout: Layout, options: EncoderOptions
) -> EncoderCandidate | None:
    """Return `codec` with its closest layout to `target_layout`, or None if it cannot satisfy `options`."""
    if not container.supports_family(codec.family, is_requested=options.codec is not None):
        return None
    if options.lossless and codec.lossless_settings is None:
        return None
    if any(key not in list_option_names(codec.encoder) for key, _ in options.overrides):
        return None
    stores_side_data = container.supports_side_data and can_write_side_data(codec.family)
    if properties.crop and not stores_side_data:
        properties = properties.to_upright()
    formats_by_layout = _list_allowed_formats(codec, options)
    usable_layouts = [
        layout
        for layout in formats_by_layout
        if _is_layout_usable(layout, codec, container, properties, options.compare)
    ]
    layout = find_closest_layout(target_layout, usable_layouts)
    if layout is None:
        return None
    losses = layout.list_losses(target_layout)
    if options.lossless and losses:
        return None
    output_properties = properties.convert_layout(layout)
    if codec.family == "jpeg":
        output_properties = replace(output_properties, matrix=BT601, range=RANGE_FULL)
    if codec.family == "webp" and layout.color_model == "yuv":
        output_properties = replace(output_properties, matrix=BT601, range=RANGE_LIMITED)
    if properties.hdr and not (codec.parameter_list or stores_side_data):
        losses.append("HDR10 metadata")
    return EncoderCandidate(codec, output_properties, losses, formats_by_layout[layout])


def _list_allowed_formats(codec: Codec, options: EncoderOptions) -> dict[Layout, str]:
    """Return the pixel formats of `codec`, by layout, that `--pix-fmt` and `--profile` allow."""
    formats_by_layout = codec.get_formats_by_layout()
    if options.pix_fmt:
        is_supported = options.pix_fmt in codec.list_pixel_formats()
        formats_by_layout = {get_layout(options.pix_fmt): options.pix_fmt} if is_supported else {}
    profile = find_profile(codec.family, options.profile or "")
    return {
        layout: name for layout, name in formats_by_layout.items() if not profile or profile.supports_layout(layout)
    }


def _count_macroblocks(properties: VideoProperties, side_by_side: bool) -> int:
    width = 2 * properties.width if side_by_side else properties.width
    return ceil(width / _MACROBLOCK_SIZE) * ceil(properties.height / _MACROBLOCK_SIZE)


def _select_target_layout(source: Source, container: Container, lossless: bool) -> Layout:
    """Return the layout of `source`, or the closest one that players support."""
    layout = source.properties.layout
    if lossless or container.is_video_only:
        return layout
    is_image_input = not source.format
    is_animation = source.format in ("gif", "apng", "webp_anim")
    if is_image_input or (is_animation and layout.color_model != "yuv"):  # few players support RGB or 4:4:4 video
        bit_depth = min(layout.bit_depth, _MAX_PLAYABLE_BIT_DEPTH)
        return Layout("yuv", bit_depth, 1, 1, layout.has_alpha, layout.is_float)
    if source.codec == "prores":  # FFmpeg decodes it to 12 bits, but encodes it from 10
        return replace(layout, bit_depth=_MAX_PLAYABLE_BIT_DEPTH)
    return replace(layout, shift_x=min(layout.shift_x, 1), shift_y=min(layout.shift_x, layout.shift_y, 1))


def _is_layout_usable(
    layout: Layout, codec: Codec, container: Container, properties: VideoProperties, side_by_side: bool
) -> bool:
    if codec.family == "vp9" and layout.has_alpha and container.is_mp4:  # only Matroska stores VP9's alpha
        return False
    if side_by_side and not layout.is_chroma_aligned(properties.width, 0):
        return False
    return not codec.requires_chroma_alignment or layout.is_chroma_aligned(properties.width, properties.height)


def _list_preferred_families(source: Source, container: Container, target_layout: Layout, lossless: bool) -> list[str]:
    """Return codec families in order of preference.

    All players support H.264 up to 8 bits and 4K. Above that, the source's codec plays wherever the source did.
    """
    pixel_count = source.properties.width * source.properties.height
    if lossless:
        preferred_families = ["ffv1"]
    elif target_layout.bit_depth > 8 or pixel_count > _H264_MAX_PLAYABLE_PIXELS:
        preferred_families = ["hevc"] if source.codec == "ffv1" else [source.codec, "hevc"]
    else:
        preferred_families = []
    return [*preferred_families, *container.video_codecs]
