"""The public Python API for interpolating a clip."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import mvfi_models
from mvfi_cli.common.options import Number, Options, Speed
from mvfi_cli.common.reporting import ProgressCallback
from mvfi_cli.interpolation.executors.workers import Workers
from mvfi_cli.interpolation.job import Job
from mvfi_cli.interpolation.model import Model
from mvfi_cli.interpolation.report import Report, WarningCallback

PathLike = str | os.PathLike[str]


def interpolate_video(
    input: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    factor: Number | None = None,
    *,
    fps: Number | None = None,
    slow: bool = False,
    speed: Speed | None = None,
    shutter: Number | None = None,
    mute: bool = False,
    loop: bool = False,
    dedup: bool = False,
    cuts: bool = True,
    cut_threshold: float = 1.0,
    cadence: bool = True,
    compare: bool = False,
    flow: PathLike | None = None,
    start: Number | None = None,
    end: Number | None = None,
    input_fps: Number | None = None,
    codec: str | None = None,
    crf: float | None = None,
    preset: str | None = None,
    lossless: bool = False,
    profile: str | None = None,
    pix_fmt: str | None = None,
    bitrate: int | str | None = None,
    encoder_options: Mapping[str, object] | None = None,
    overwrite: bool = False,
    model: PathLike | Model = "auto",
    device: str | None = None,
    cluster: str | None = None,
    tile: int | None = None,
    batch: int | None = None,
    on_progress: ProgressCallback | None = None,
    on_note: WarningCallback | None = None,
) -> Report:
    """Interpolate one clip, as `mvfi interpolate` does. Keywords not listed here are that command's options.

    Under glibc, this call configures `malloc` for the rest of the process to reuse freed memory instead of returning
    it to the operating system, which avoids page faults on every frame.

    Args:
        input: A video, a directory or pattern of images, a list of images, or "-" for y4m on standard input.
        output: A file, directory or pattern, or "-" for y4m on standard output. None derives a name from `input`.
        factor: The frame rate multiplier. Without `factor`, `fps` or `speed`, the frame rate is doubled.
        speed: The playback speed, or a ramp: text as for `--speed`, (time, speed) pairs, or a mapping of them.
        encoder_options: The keys and values of `--encoder-option`.
        model: A bundled model's name, a weights file, or a loaded model.
        on_progress: Called with the completed and the total frame count, at the start and after each frame. The
            total is an estimate, or None for a pipe.
        on_note: Called with each warning in `Report.notes` as soon as it occurs.

    Raises:
        MvfiError: For any error that the user can correct.
    """
    options = Options.from_keywords(
        factor=factor,
        fps=fps,
        slow=slow,
        speed=speed,
        shutter=shutter,
        mute=mute,
        loop=loop,
        dedup=dedup,
        cuts=cuts,
        cut_threshold=cut_threshold,
        cadence=cadence,
        compare=compare,
        start=start,
        end=end,
        input_fps=input_fps,
        codec=codec,
        crf=crf,
        preset=preset,
        lossless=lossless,
        profile=profile,
        pix_fmt=pix_fmt,
        bitrate=bitrate,
        encoder_options=encoder_options,
        tile=tile,
        batch=batch,
    )
    input_paths = [input] if isinstance(input, str | os.PathLike) else input
    workers = Workers.from_options(device, cluster)
    job = Job(
        [os.fspath(path) for path in input_paths],
        None if output is None else os.fspath(output),
        options,
        overwrite,
        protected_paths=[Path(model)] if isinstance(model, str | os.PathLike) else [],
        flow_output=None if flow is None else os.fspath(flow),
        workers=workers,
    )
    return job.run(job.adapt_model(load_model(model, workers.local_device)), on_progress, on_note)


def load_model(model: PathLike | Model, device: str | None) -> Model:
    """Load the bundled model or weights file `model` onto `device`. A loaded model is returned unchanged."""
    if not isinstance(model, str | os.PathLike):
        return model
    return mvfi_models.load(os.fspath(model), device=device, purpose="interpolation")
