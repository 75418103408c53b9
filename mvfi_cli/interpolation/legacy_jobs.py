"""Resuming the unfinished jobs of mvfi 0.1.0, which had other default names, containers and encoder settings.

That version had no cadence stage either, so its jobs finish as with --no-cadence.
"""

from collections.abc import Sequence
from dataclasses import replace

from mvfi_cli.interpolation.job_key import find_saved_fingerprint, list_segment_directories
from mvfi_cli.interpolation.model import Model
from mvfi_cli.media.decode.video.probe import probe_video
from mvfi_cli.media.decode.video.source import VideoSource
from mvfi_cli.media.encode.encoder_policy import EncoderPolicy
from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.plan import Plan, make_plan
from mvfi_cli.media.output.segment_files import has_legacy_segments
from mvfi_models.errors import MvfiError


def select_resumable_plan(plan: Plan, legacy_destinations: Sequence[Destination], model: Model) -> Plan:
    """Return a legacy plan for one of `legacy_destinations` if only it matches finished segments, else `plan`."""
    if plan.destination.is_streamed or find_saved_fingerprint(plan, model):
        return plan
    for destination in filter(list_segment_directories, legacy_destinations):
        try:
            legacy_plan = _make_legacy_plan(plan, destination)
        except MvfiError:  # 0.1.0 rejected these options, so it cannot have started this job
            continue
        if find_saved_fingerprint(legacy_plan, model):
            return legacy_plan
    return plan


def _make_legacy_plan(plan: Plan, destination: Destination) -> Plan:
    source = plan.source
    options = plan.options
    # A later job with --no-cadence has the same key, but must not resume without that option.
    if any(map(has_legacy_segments, list_segment_directories(destination))):
        options = replace(options, input=replace(options.input, cadence=False))
        if isinstance(source, VideoSource) and (source.timing.is_soft_telecine or source.equalizes_pulldown):
            source = probe_video(source.files[0], options.input)
    return make_plan(source, [destination], options, EncoderPolicy(legacy=True))
