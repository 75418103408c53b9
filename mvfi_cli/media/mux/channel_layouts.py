"""Mapping the channels of an audio track to a layout that an encoder accepts."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import av

from mvfi_cli.media.frames.libav import Filter

# The layouts that AAC, AC-3, ALAC or Opus define, by ascending channel count.
_STANDARD_LAYOUTS = (
    *("mono", "stereo", "3.0", "quad", "4.0", "5.0", "5.0(side)", "5.1", "5.1(side)"),
    *("6.1", "6.1(back)", "7.1", "7.1(wide)"),
)
# What players assume for a track that stores only its channel count.
_IMPLIED_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}
_DOWNMIX_TO_FRONT = {"DL": "FL", "DR": "FR"}
_SIDE_TO_BACK = {"SL": "BL", "SR": "BR"}


class Fidelity(IntEnum):
    """How much of the source layout a mapping preserves, best first."""

    EXACT = 0
    PADDED = 1
    """Every channel keeps its speaker position, and the additional channels are silent."""
    UNLABELED = 2
    """Every channel is kept in order, but not its speaker position."""
    DOWNMIXED = 3


@dataclass(frozen=True)
class ChannelMapping:
    """A routing of the channels of `source_layout` to `target_layout`."""

    source_layout: str
    target_layout: str
    fidelity: Fidelity
    target_indices: tuple[int, ...] = ()
    """The target channel of each source channel. Empty for a downmix."""

    def build_filters(self, frame_layout: str) -> list[Filter]:
        """Return the filters that convert frames of `frame_layout`, which may change within a broadcast."""
        if self.fidelity is Fidelity.DOWNMIXED:
            return []
        filters = [] if frame_layout == self.source_layout else [("aformat", f"cl={self.source_layout}")]
        if self.fidelity is not Fidelity.PADDED:  # with equal channel counts, pan would remix by speaker position
            order = "|".join(str(self.target_indices.index(target)) for target in sorted(self.target_indices))
            return [*filters, ("channelmap", f"map={order}:channel_layout={self.target_layout}")]
        routes = (f"c{target}=c{source}" for source, target in enumerate(self.target_indices))
        return [*filters, ("pan", "|".join([self.target_layout, *routes]))]

    def accepts_decoded_layout(self, decoded_layout: str) -> bool:
        """Return whether a track that was encoded with `target_layout` may decode as `decoded_layout`."""
        if av.AudioLayout(decoded_layout).nb_channels != av.AudioLayout(self.target_layout).nb_channels:
            return False
        if self.fidelity is Fidelity.UNLABELED or not get_speaker_positions(self.source_layout):
            return True
        return sorted(get_speaker_positions(decoded_layout)) == sorted(get_speaker_positions(self.target_layout))


def get_speaker_positions(layout_name: str) -> list[str]:
    """Return each channel's speaker position, or an empty list if the layout specifies none.

    Codecs disagree on whether a single surround pair is at the side or the back, so it is always reported as back.
    """
    layout = av.AudioLayout(layout_name)
    if _is_layout_unspecified(layout):
        if layout.nb_channels not in _IMPLIED_LAYOUTS:
            return []
        layout = av.AudioLayout(_IMPLIED_LAYOUTS[layout.nb_channels])
    names = [_DOWNMIX_TO_FRONT.get(channel.name, channel.name) for channel in layout.channels]
    return names if "BL" in names else [_SIDE_TO_BACK.get(name, name) for name in names]


def _is_layout_unspecified(layout: av.AudioLayout) -> bool:
    return layout.name == f"{layout.nb_channels} channels"


def list_mappings(source_layout: str, fidelity: Fidelity) -> Iterator[ChannelMapping]:
    """Yield the candidate mappings of `source_layout` that have `fidelity`, best first."""
    source = av.AudioLayout(source_layout)
    channel_count = source.nb_channels
    positions = get_speaker_positions(source_layout)
    channel_counts = {name: av.AudioLayout(name).nb_channels for name in _STANDARD_LAYOUTS}
    if fidelity is Fidelity.DOWNMIXED:
        for name in reversed(_STANDARD_LAYOUTS):
            if channel_counts[name] < channel_count:
                yield ChannelMapping(source_layout, name, fidelity)
    elif fidelity is (Fidelity.UNLABELED if positions else Fidelity.EXACT):
        same_count_layouts = [name for name in _STANDARD_LAYOUTS if channel_counts[name] == channel_count]
        # A label on a channel that has another position would route it to the wrong speaker.
        for name in [*([] if positions else same_count_layouts), f"{channel_count} channels"]:
            yield ChannelMapping(source_layout, name, fidelity, tuple(range(channel_count)))
    elif positions:
        for name in _STANDARD_LAYOUTS if _is_layout_unspecified(source) else (source_layout, *_STANDARD_LAYOUTS):
            indices = _find_channel_indices(source_layout, name)
            is_padded = av.AudioLayout(name).nb_channels > channel_count
            if indices and is_padded == (fidelity is Fidelity.PADDED):
                yield ChannelMapping(source_layout, name, fidelity, indices)


def _find_channel_indices(source_layout: str, target_layout: str) -> tuple[int, ...] | None:
    """Return the index in `target_layout` of each source channel, or None if one has no counterpart."""
    source = av.AudioLayout(source_layout)
    if source_layout == target_layout:
        return tuple(range(source.nb_channels))
    exact_names = ([channel.name for channel in layout.channels] for layout in (source, av.AudioLayout(target_layout)))
    speaker_positions = map(get_speaker_positions, (source_layout, target_layout))
    for source_names, target_names in (exact_names, speaker_positions):
        if len(set(source_names)) == source.nb_channels and set(source_names) <= set(target_names):
            return tuple(map(target_names.index, source_names))
    return None
