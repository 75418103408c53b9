"""What `--dry-run` reports about a planned job. Nothing is written, and no model is loaded."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile

from mvfi_cli.interpolation.report import identify_cadence
from mvfi_cli.media.output.plan import Plan

_SAMPLE_FRAME_COUNT = 150


@dataclass(frozen=True)
class PlanSummary:
    """The field names are the keys that `--json` prints."""

    input: str
    output: str
    frames: int | None
    """The estimated number of output frames, or None for a pipe."""
    fps: float
    input_fps: float
    cadence: str | None
    """As in `Report`, but from a sample of the input."""
    cadence_fps: float | None
    encoder: str
    profile: str | None
    pix_fmt: str
    notes: list[str]
    """What the output will not preserve."""


def summarize_plan(plan: Plan) -> PlanSummary:
    """Return the summary of `plan`. Raise MvfiError if the sample cannot be decoded."""
    cadence, cadence_fps = identify_cadence(plan.source.timing, _count_sample_events(plan))
    encoding = plan.mux_config.encoding
    return PlanSummary(
        input=plan.source.name,
        output=plan.destination.name,
        frames=plan.timing.frame_count,
        fps=float(plan.timing.frame_rate),
        input_fps=float(1 / plan.source.timing.frame_duration),
        cadence=cadence,
        cadence_fps=cadence_fps,
        encoder=encoding.encoder,
        profile=encoding.settings.get("profile"),
        pix_fmt=encoding.pixel_format,
        notes=[*plan.source.warnings, *plan.warnings],
    )


def _count_sample_events(plan: Plan) -> Counter[str]:
    """Count the cadence events in the middle of the range, since a film begins with logos and black frames."""
    from mvfi_cli.interpolation.segments import read_spans

    if not (plan.options.input.cadence and plan.source.files):  # reading a pipe could block
        return Counter()
    segment_starts = plan.timing.segment_starts
    stop = plan.timing.timeline.stop
    spans = read_spans(plan, segment_starts[(len(segment_starts) - 1) // 2])
    spans = takewhile(lambda span: stop is None or span.display_interval.start < stop, spans)
    return Counter(event for span in islice(spans, _SAMPLE_FRAME_COUNT) for event in span.events)
