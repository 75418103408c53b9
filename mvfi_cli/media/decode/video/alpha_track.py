"""Animated AVIF stores its alpha channel as a second, grayscale video track."""

from dataclasses import replace

import av

from mvfi_cli.media.frames.float_frames import create_planar_frame
from mvfi_cli.media.frames.layout import Layout, get_layout, get_planes
from mvfi_cli.media.frames.properties import read_video_properties


def find_alpha_track(stream: av.VideoStream) -> int | None:
    """Return the index of the stream that holds the alpha of `stream`, if there is one."""
    container = stream.container
    if container.metadata.get("major_brand") != "avis":
        return None
    size = (stream.codec_context.width, stream.codec_context.height)
    for candidate in container.streams.video:
        decoder = candidate.codec_context
        if candidate.index <= stream.index or candidate.frames != stream.frames or not decoder or not decoder.pix_fmt:
            continue
        if (decoder.width, decoder.height) == size and get_layout(decoder.pix_fmt).color_model == "gray":
            return candidate.index
    return None


def add_alpha(layout: Layout) -> Layout:
    """Return the layout with alpha that is closest to `layout`. FFmpeg has none for gray or for 12-bit 4:2:0."""
    layout = replace(layout, color_model="rgb" if layout.color_model == "gray" else layout.color_model, has_alpha=True)
    return layout if layout.pixel_format in av.video.format.names else replace(layout, bit_depth=16)


def merge_alpha(frame: av.VideoFrame, alpha: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` with the only plane of `alpha` as its alpha plane."""
    properties = read_video_properties(frame, None)
    layout = add_alpha(properties.layout)
    frame = frame.reformat(format=replace(layout, has_alpha=False).pixel_format)
    alpha = alpha.reformat(format=replace(get_layout(alpha.format.name), bit_depth=layout.bit_depth).pixel_format)
    merged = create_planar_frame([*get_planes(frame), *get_planes(alpha)], layout)
    properties.write_color_tags(merged)
    return merged
