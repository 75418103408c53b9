"""`mvfi bench clips`: scoring on arbitrary videos by dropping frames and interpolating them."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from mvfi_cli.bench.evaluation.evaluators import average_scores
from mvfi_cli.bench.evaluation.scoring import Sample, Scorer
from mvfi_cli.bench.metrics.options import MetricOptions
from mvfi_cli.bench.reporting.results import BenchmarkResult, Row, Table
from mvfi_cli.common.reporting import ProgressCallback
from mvfi_cli.datasets.footage import decode_excerpts, find_clips
from mvfi_models.errors import MvfiError

SAMPLES_PER_EXCERPT = 4

logger = logging.getLogger(__name__)


def _sample_clip(paths: list[Path], gap: int, sample_count: int) -> Iterator[Sample]:
    """Yield samples from evenly spaced excerpts of the video or image sequence `paths`.

    If its shot is long enough, a sample includes the two neighbor frames that an interpolation job would use.
    """
    clip_name = str(paths[0] if len(paths) == 1 else paths[0].parent)
    excerpt_count = math.ceil(sample_count / SAMPLES_PER_EXCERPT)
    half_gap = gap // 2
    for excerpt_number, shots in enumerate(decode_excerpts(paths, excerpt_count), 1):
        shot = max(shots, key=len, default=[])
        offsets = [multiple * half_gap for multiple in ((-3, -1, 0, 1, 3) if len(shot) > 3 * gap else (-1, 0, 1))]
        target_indices = range(offsets[-1], len(shot) - offsets[-1])
        stride = max(1, len(target_indices) // SAMPLES_PER_EXCERPT)
        for index in target_indices[::stride][:SAMPLES_PER_EXCERPT]:
            frames = [shot[index + offset] for offset in offsets]
            yield Sample(clip_name, f"{clip_name}, excerpt {excerpt_number}", frames)


def _sample_clips(clips: list[list[Path]], gap: int, max_samples_per_clip: int) -> Iterator[Sample]:
    for paths in clips:
        try:
            yield from islice(_sample_clip(paths, gap, max_samples_per_clip), max_samples_per_clip)
        except MvfiError as error:
            logger.warning("Skipped %s: %s", paths[0], error)


def score_clips(
    roots: Sequence[Path],
    model_names: Sequence[str],
    device: str | None,
    gap: int,
    max_samples_per_clip: int,
    metric_options: MetricOptions,
    on_progress: ProgressCallback,
) -> BenchmarkResult:
    """Score `model_names` on the clips under `roots`, with input frames an even `gap` apart.

    Unreadable clips are logged and skipped. Raises `MvfiError` if no clip provides a sample.
    """
    clips = [paths for root in roots for paths in find_clips(root)]
    scorer = Scorer(model_names, device, "interpolation", metric_options)
    samples = _sample_clips(clips, gap, max_samples_per_clip)
    scorer.score_samples(samples, max_samples_per_clip * len(clips), on_progress)
    clip_names = list(scorer.records[0].metrics_by_subset)
    if not clip_names:
        raise MvfiError(f"{', '.join(map(str, roots))}: no video with {gap + 1} consecutive moving frames")

    title = f"{scorer.sample_count} frames of {len(clip_names)} of {len(clips)} clips, inputs {gap} frames apart"
    tables = [Table(title, [record.build_row() for record in scorer.records])]
    if len(clip_names) > 1:
        clip_rows: list[Row] = [
            {"model": record.name, "clip": clip_name, **average_scores(record.metrics_by_subset[clip_name])}
            for clip_name in clip_names
            for record in scorer.records
        ]
        tables.append(Table("By clip", clip_rows))
    return scorer.build_result("clips", tables)
