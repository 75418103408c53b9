"""Describing what the conversion of a track changes."""

from mvfi_cli.media.encode.containers import Container
from mvfi_cli.media.mux.audio_encoding import is_lossless_codec
from mvfi_cli.media.mux.channel_layouts import Fidelity
from mvfi_cli.media.mux.tracks import StreamAction, Track

_LAYOUT_WARNINGS = {
    Fidelity.PADDED: "its {source} layout is padded to {target} with silent channels",
    Fidelity.UNLABELED: "all its channels are kept in order, but not the speaker positions of {source}",
    Fidelity.DOWNMIXED: "its layout is downmixed from {source} to {target}",
}


def describe_conversion(track: Track, container: Container, is_retimed: bool) -> str | None:
    """Return the warning for a converted `track`, or None if nothing changes except a requested time stretch."""
    if track.action is not StreamAction.CONVERT:
        return None
    encoding = track.audio_encoding
    encoder = encoding.encoder if encoding else container.subtitle_encoder
    warning = f"{track.label} is converted to {encoder}"
    if is_retimed and encoding:
        warning += f" for {container.name}"
    else:
        warning += f", since it cannot be copied into {container.name}"
    if encoding is None:
        return warning
    mapping = encoding.mapping
    if template := _LAYOUT_WARNINGS.get(mapping.fidelity):
        return f"{warning}; {template.format(source=mapping.source_layout, target=mapping.target_layout)}"
    becomes_lossy = is_lossless_codec(track.codec) and not is_lossless_codec(encoding.encoder)
    return warning if becomes_lossy or not is_retimed else None


def loses_channels(track: Track) -> bool:
    """Return whether the conversion of `track` discards channels or their speaker positions."""
    encoding = track.audio_encoding
    return track.action is StreamAction.CONVERT and encoding is not None and encoding.mapping.fidelity > Fidelity.PADDED
