"""Extracting shots from footage: videos and directories of numbered frames.

An excerpt is up to `EXCERPT_FRAME_COUNT` consecutive frames of a clip. A shot is the part of an excerpt between two
scene cuts, without repeated frames. Shots are cached on disk and memory-mapped, so only the first run decodes.
"""

import hashlib
import logging
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import cv2
import numpy as np

from mvfi_cli.common.options import InputOptions
from mvfi_cli.datasets.files import map_uint8_array
from mvfi_cli.media.analysis.scene_cuts import find_scene_cuts
from mvfi_cli.media.decode.images.decoder import read_image_format
from mvfi_cli.media.decode.images.source import open_images
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.decode.rgb import decode_rgb_frames
from mvfi_cli.media.formats.paths import IMAGE_SUFFIXES, VIDEO_SUFFIXES, get_natural_sort_key
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_models.errors import MvfiError
from mvfi_models.runtime import get_cache_directory

logger = logging.getLogger(__name__)

CACHE_VERSION = 2  # increment whenever the same footage gives other shots; checkpoints store it too
EXCERPT_FRAME_COUNT = 32  # enough for four inputs that are up to ten frames apart
MIN_SHOT_FRAME_COUNT = 3
# Successive excerpts cycle through these limits on the shorter side. Downscaled footage is sharper and has less
# motion; full-size footage has the codec's real artifacts.
MAX_SHORT_SIDES = 720, 360, 540
THUMBNAIL_SIZE = 160, 90
MAX_STATIC_DIFFERENCE = 0.08  # mean absolute difference between consecutive thumbnails, in 8-bit levels
MAX_REPEAT_RATIO = 0.2  # of that difference to the excerpt's median


def find_clips(root: Path) -> list[list[Path]]:
    """Return the files of each clip under `root`: one video, or the images of one directory in natural order.

    Raises `MvfiError` if `root` does not exist.
    """
    if root.is_file():
        return [[root]]
    if not root.is_dir():
        raise MvfiError(f"{root} does not exist")
    paths = sorted((path for path in root.rglob("*") if not path.name.startswith(".")), key=get_natural_sort_key)
    images_by_directory = defaultdict(list)
    for path in paths:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images_by_directory[path.parent].append(path)
    videos = [[path] for path in paths if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
    return videos + [images for images in images_by_directory.values() if len(images) >= MIN_SHOT_FRAME_COUNT]


def split_shots(frames: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Split the uint8 RGB `frames` of an excerpt at scene cuts, and drop repeats. A static excerpt has no shots."""
    if len(frames) < MIN_SHOT_FRAME_COUNT:
        return []
    thumbnails = np.stack([cv2.resize(frame, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for frame in frames])
    differences = np.abs(np.diff(thumbnails.astype(np.float32), axis=0)).mean((1, 2, 3))
    moving_differences = differences[differences > MAX_STATIC_DIFFERENCE]
    if len(moving_differences) < len(differences) / 4:
        return []
    max_repeat_difference = MAX_REPEAT_RATIO * np.median(moving_differences)
    cut_indices = find_scene_cuts(frames)
    shots = [[frames[0]]]
    for index, difference in enumerate(differences, 1):
        if index in cut_indices:
            shots.append([frames[index]])
        elif difference > max_repeat_difference:
            shots[-1].append(frames[index])
    return [shot for shot in shots if len(shot) >= MIN_SHOT_FRAME_COUNT]


def _compute_start_indices(frame_count: int, max_excerpt_count: int) -> list[int]:
    excerpt_count = min(max_excerpt_count, max(1, frame_count // EXCERPT_FRAME_COUNT))
    return [index * (frame_count // excerpt_count) for index in range(excerpt_count)]


def _decode_image_excerpt(paths: Sequence[Path]) -> list[list[np.ndarray]]:
    shots = []
    for _, group in groupby(paths, lambda path: read_image_format(path)[:2]):  # a change of size ends a shot
        group_paths = list(group)
        source = open_images(str(group_paths[0].parent), group_paths, None)
        shots += split_shots(list(islice(decode_rgb_frames(source), len(group_paths))))
    return shots


def decode_excerpts(paths: list[Path], excerpt_count: int) -> Iterator[list[list[np.ndarray]]]:
    """Yield the shots of each of up to `excerpt_count` evenly spaced excerpts of the clip `paths`.

    A shot is a list of full-size uint8 RGB frames (H, W, 3). Raises `MvfiError` if the clip cannot be decoded.
    """
    with wrap_io_errors(f"cannot read {paths[0]}"):
        if len(paths) > 1:  # opening all images as one source would read every file
            for start in _compute_start_indices(len(paths), excerpt_count):
                yield _decode_image_excerpt(paths[start : start + EXCERPT_FRAME_COUNT])
            return
        source = open_source([str(paths[0])], InputOptions())
        for start in _compute_start_indices(source.timing.frame_count or 0, excerpt_count):
            yield split_shots(list(islice(decode_rgb_frames(source, start), EXCERPT_FRAME_COUNT)))


def _downscale_shot(shot: Sequence[np.ndarray], max_short_side: int) -> np.ndarray:
    scale = min(1, max_short_side / min(shot[0].shape[:2]))
    return np.stack([cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for frame in shot])


def _cache_shots(paths: list[Path], excerpt_count: int) -> Path:
    """Return the cache directory that holds the shots of the clip `paths`, after decoding them if it is missing."""
    file_identities = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(repr((CACHE_VERSION, excerpt_count, file_identities)).encode()).hexdigest()[:24]
    directory = get_cache_directory() / "footage" / key
    if directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(dir=directory.parent))
    try:
        for excerpt_index, shots in enumerate(decode_excerpts(paths, excerpt_count)):
            max_short_side = MAX_SHORT_SIDES[(excerpt_index + len(paths[0].name)) % len(MAX_SHORT_SIDES)]
            for shot_index, shot in enumerate(shots):
                shot_path = staging_directory / f"{excerpt_index:04}-{shot_index:02}.npy"
                np.save(shot_path, _downscale_shot(shot, max_short_side))
        if not directory.exists():  # another rank may have finished first
            staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return directory


def read_footage(roots: Sequence[Path], excerpt_count: int) -> list[np.ndarray]:
    """Return the shots, each uint8 RGB (frames, H, W, 3), of up to `excerpt_count` excerpts per clip under `roots`.

    An unreadable clip is logged and skipped. Raises `MvfiError` if one of `roots` has no shot.
    """
    shots = []
    for root in roots:
        root_shots: list[np.ndarray] = []
        for paths in find_clips(root):
            try:
                root_shots += map(map_uint8_array, sorted(_cache_shots(paths, excerpt_count).glob("*.npy")))
            except MvfiError as error:
                logger.warning("Skipped %s: %s", paths[0], error)
        if not root_shots:
            raise MvfiError(f"{root} holds no video or numbered frames with motion")
        shots += root_shots
    return shots
