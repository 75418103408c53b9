"""The key under which a job's segments are stored, and finding that key again after the bundled weights change.

The key hashes the weights' fingerprint. A job that uses a bundled model also stores a `ModelRecord` beside its
segments, from which a later version with other weights recomputes the key.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mvfi_cli.interpolation.model import Model, get_model_selector
from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.plan import Plan
from mvfi_models.files import write_file_atomically

MODEL_RECORD_NAME = "model"  # no .json suffix, which marks a finished segment
_CADENCE_VERSION = 1  # increment it when the stage's decisions change, so that no output mixes two versions
# The bundled interpolators of mvfi 0.1.0, whose jobs have no record. Later weights need no entry.
RELEASED_FINGERPRINTS = {
    "fast": "818cc40053d33c23c504a8459faba499ed6e177f7a738ba6217942d5a9c2f7e4",
    "s": "1d8ec88a427015f8a01f3811040f47cf12d852454b6951ce4633a093432a4a7a",
    "l": "236c27ae4338efe89d4f6a9bf904816730ae2d1708786aad76136c31b9cc144c",
}


class ModelRecord(NamedTuple):
    """The bundled model with which a job started. The field names are stored as JSON keys."""

    name: str
    selector: str
    """The value of `--model`: `name` or "auto"."""
    fingerprint: str


def compute_job_key(plan: Plan, model_fingerprint: str) -> str:
    """Hash everything that a segment's bytes depend on.

    Saved jobs resume only while the result is unchanged, so the JSON keys are literals and must not be renamed.
    """
    encoding = plan.mux_config.encoding
    timeline = plan.timing.timeline
    timing_options = plan.options.timing
    properties = plan.properties
    components: dict[str, object] = {
        "input": plan.source.fingerprint,
        "model": model_fingerprint,
        "timeline": {
            "origin": timeline.origin,
            "start": timeline.start,
            "stop": timeline.stop,
            "step": timeline.frame_duration,
            "factor": timeline.factor,
            "stretch": timeline.stretch,
            "tick": timeline.time_base,
        },
        "bounds": plan.timing.segment_starts,
        "frames": [
            timing_options.loop,
            timing_options.dedup,
            timing_options.cuts,
            plan.options.encoder.compare,
            plan.source.properties.orientation,
        ],
        "encoder": [encoding.encoder, encoding.pixel_format, encoding.settings, encoding.read_parameter_sets().hex()],
        "look": [properties.width, properties.height, properties.matrix, properties.range, properties.transfer],
    }
    if timeline.ramp.points:
        components["ramp"] = timeline.ramp.points
    if timing_options.shutter:
        components["shutter"] = timing_options.shutter
    if plan.options.input.cadence:
        components["cadence"] = _CADENCE_VERSION
    if timing_options.cut_threshold != 1:
        components["cut_threshold"] = float(timing_options.cut_threshold)
    return hashlib.sha256(json.dumps(components, sort_keys=True, default=str).encode()).hexdigest()[:12]


def list_segment_directories(destination: Destination) -> list[Path]:
    """Return the directories, one per job key, that hold finished segments for `destination`."""
    return sorted({path.parent for path in destination.work_directory.glob("*/[0-9]*.json")})


def find_saved_fingerprint(plan: Plan, model: Model) -> str | None:
    """Return the fingerprint that keys the finished segments which `model` may resume, or None if there are none."""
    directories = list_segment_directories(plan.destination)
    if not directories:
        return None
    saved_keys = {directory.name for directory in directories}
    candidates = [model.fingerprint]
    selector = get_model_selector(model)
    if selector:
        candidates += [
            record.fingerprint
            for record in _read_model_records(directories, model.device.type)
            if record.name == model.name or record.selector == selector
        ]
    return next((candidate for candidate in candidates if compute_job_key(plan, candidate) in saved_keys), None)


def write_model_record(segment_directory: Path, model: Model) -> None:
    """Record `model`, if it is bundled, as the one whose fingerprint keys `segment_directory`."""
    selector = get_model_selector(model)
    if selector:
        record = ModelRecord(model.name, selector, model.fingerprint)
        write_file_atomically(segment_directory / MODEL_RECORD_NAME, json.dumps(record._asdict()).encode())


def _read_model_records(directories: list[Path], device_type: str) -> Iterator[ModelRecord]:
    """Yield the valid records in `directories`, then the implied records of mvfi 0.1.0."""
    for directory in directories:
        try:
            yield ModelRecord(**json.loads((directory / MODEL_RECORD_NAME).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            continue
    auto_names = ("s", "fast") if device_type == "cuda" else ("fast",)  # what `auto` could select in 0.1.0
    for name, fingerprint in RELEASED_FINGERPRINTS.items():
        yield ModelRecord(name, "auto" if name in auto_names else name, fingerprint)
