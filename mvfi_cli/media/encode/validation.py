"""Checking the encoder options against FFmpeg's tables, and explaining why an encoder rejects one."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import av

from mvfi_cli.common.options import EncoderOptions
from mvfi_cli.media.encode.codecs import PRESETS, Codec, find_codecs, list_option_names
from mvfi_cli.media.encode.profiles import PROFILES_BY_FAMILY, find_profile
from mvfi_models.errors import UsageError


class OptionStep(NamedTuple):
    """`options` with one more explicit setting than the previous step. `argument` is its command-line form."""

    argument: str
    options: EncoderOptions


def validate_encoder_options(options: EncoderOptions) -> None:
    """Raise UsageError for a value that is invalid whatever the input is."""
    if options.preset not in (None, *PRESETS):
        raise UsageError(f"--preset must be one of {', '.join(PRESETS)}, got {options.preset!r}")
    if options.pix_fmt is not None and options.pix_fmt not in av.video.format.names:
        raise UsageError(f"--pix-fmt must be a pixel format such as yuv420p or yuv422p10le, got {options.pix_fmt!r}")
    if options.codec is not None:
        _validate_for_codecs(options, find_codecs(options.codec))


def _validate_for_codecs(options: EncoderOptions, codecs: list[Codec]) -> None:
    family = codecs[0].family
    if options.pix_fmt is not None:
        pixel_formats = dict.fromkeys(name for codec in codecs for name in codec.list_pixel_formats())
        if options.pix_fmt not in pixel_formats:
            choices = ", ".join(pixel_formats)
            raise UsageError(f"--pix-fmt for {options.codec} must be one of {choices}, got {options.pix_fmt!r}")
    if options.profile is not None and family in PROFILES_BY_FAMILY and not find_profile(family, options.profile):
        choices = ", ".join(profile.name for profile in PROFILES_BY_FAMILY[family])
        raise UsageError(f"--profile for {family} must be one of {choices}, got {options.profile!r}")
    for key, _ in options.overrides:
        option_names = {name for codec in codecs for name in list_option_names(codec.encoder)}
        if key not in option_names:
            suggestions = "".join(f"; did you mean {name}?" for name in get_close_matches(key, option_names, 1))
            raise UsageError(f"--encoder-option: {options.codec} has no option {key!r}{suggestions}")


def remove_explicit_settings(options: EncoderOptions) -> EncoderOptions:
    """Return `options` without `--pix-fmt`, `--profile`, `--bitrate` and `--encoder-option`."""
    return replace(options, pix_fmt=None, profile=None, bitrate=None, overrides=())


def iter_option_steps(options: EncoderOptions) -> Iterator[OptionStep]:
    """Restore one explicit setting of `options` at a time, so that the first one that fails can be named."""
    current = remove_explicit_settings(options)
    if options.pix_fmt is not None:
        current = replace(current, pix_fmt=options.pix_fmt)
        yield OptionStep(f"--pix-fmt {options.pix_fmt}", current)
    if options.profile is not None:
        current = replace(current, profile=options.profile)
        yield OptionStep(f"--profile {options.profile}", current)
    if options.bitrate is not None:
        current = replace(current, bitrate=options.bitrate)
        yield OptionStep(f"--bitrate {options.bitrate}", current)
    for key, value in options.overrides:
        current = replace(current, overrides=(*current.overrides, (key, value)))
        yield OptionStep(f"--encoder-option {key}={value}", current)
