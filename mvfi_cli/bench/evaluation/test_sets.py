"""The standard test sets: their readers, sizes, download locations and directory layouts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mvfi_cli.bench.evaluation.scoring import Sample
from mvfi_cli.datasets.files import resolve_subdirectory
from mvfi_cli.datasets.flow.kitti import list_kitti_pairs
from mvfi_cli.datasets.flow.middlebury import list_middlebury_pairs
from mvfi_cli.datasets.flow.pairs import FlowPairs
from mvfi_cli.datasets.flow.sintel import list_sintel_pairs
from mvfi_cli.datasets.triplets import snu_film, vimeo90k
from mvfi_cli.datasets.triplets.middlebury import list_middlebury_triplets
from mvfi_cli.datasets.triplets.sequence import Triplets
from mvfi_cli.datasets.triplets.ucf101 import list_ucf_triplets
from mvfi_models.errors import MvfiError
from mvfi_models.weights import Purpose

Subsets = Mapping[str, Triplets | FlowPairs]
"""Samples by difficulty level or render pass. An undivided test set has the single key ""."""


@dataclass(frozen=True)
class TestSet:
    """A test set. `sample_count` is the size of the complete set, over all subsets."""

    title: str
    purpose: Purpose
    list_subsets: Callable[[Path], Subsets]
    sample_count: int
    download_location: str
    expected_layout: str

    def find_subsets(self, root: Path) -> Subsets:
        """Return the nonempty subsets under `root`."""
        return {name: subset for name, subset in self.list_subsets(root).items() if len(subset)}

    def open_subsets(self, root: Path) -> Subsets:
        """Return the nonempty subsets under `root`. Raises `MvfiError` if there are none or a file is missing."""
        subsets = self.find_subsets(root)
        if not subsets:
            raise MvfiError(
                f"{root} does not contain {self.title}. Download it from {self.download_location}; "
                f"--data must contain {self.expected_layout}"
            )
        for subset in subsets.values():
            for path in chain.from_iterable(subset.paths):
                if not path.is_file():
                    raise MvfiError(f"{path} is missing")
        return subsets

    def format_label(self, available_count: int) -> str:
        """Return the title with `available_count`, marked as partial if that is less than `sample_count`."""
        item_name = "pairs" if self.purpose == "flow" else "triplets"
        if available_count < self.sample_count:
            return f"{self.title}, partial: {available_count} of {self.sample_count} {item_name}"
        return f"{self.title}, {available_count} {item_name}"


def count_samples(subsets: Subsets) -> int:
    """Return the total length of `subsets`."""
    return sum(len(subset) for subset in subsets.values())


def read_samples(subsets: Subsets, root: Path) -> Iterator[Sample]:
    """Yield each sample of `subsets`, named by the path of its second file relative to `root`."""
    for subset_name, subset in subsets.items():
        for index, paths in enumerate(subset.paths):
            yield Sample(subset_name, str(paths[1]).removeprefix(str(root)).lstrip("/\\"), subset[index])


def _list_vimeo_subsets(root: Path) -> Subsets:
    test_root = vimeo90k.find_test_root(root)
    return {"": vimeo90k.list_vimeo_triplets(test_root, vimeo90k.TEST_LIST)} if test_root else {}


def _list_sintel_subsets(root: Path) -> Subsets:
    training_directory = resolve_subdirectory(root, "training")
    render_passes = [name for name in ("clean", "final") if (training_directory / name).is_dir()]
    return {name: list_sintel_pairs(root, name) for name in render_passes}


_MIDDLEBURY_URL = "https://vision.middlebury.edu/flow/data"
TEST_SETS = {
    "vimeo90k": TestSet(
        title="Vimeo90K",
        purpose="interpolation",
        list_subsets=_list_vimeo_subsets,
        sample_count=3782,
        download_location="http://toflow.csail.mit.edu (the triplet set or its test set)",
        expected_layout="tri_testlist.txt and sequences/00001/0389/im1.png to im3.png, or the same in target/",
    ),
    "ucf101": TestSet(
        title="UCF101",
        purpose="interpolation",
        list_subsets=lambda root: {"": list_ucf_triplets(root)},
        sample_count=379,
        download_location="https://github.com/liuziwei7/voxel-flow",
        expected_layout="ucf101_interp_ours/1/frame_00.png, frame_01_gt.png and frame_02.png",
    ),
    "middlebury": TestSet(
        title="Middlebury",
        purpose="interpolation",
        list_subsets=lambda root: {"": list_middlebury_triplets(root)},
        sample_count=12,
        download_location=_MIDDLEBURY_URL,
        expected_layout="other-data/SCENE/frame10.png and frame11.png, and other-gt-interp/SCENE/frame10i11.png",
    ),
    "snu-film": TestSet(
        title="SNU-FILM",
        purpose="interpolation",
        list_subsets=lambda root: {level: snu_film.list_snu_triplets(root, level) for level in snu_film.LEVELS},
        sample_count=4 * 310,
        download_location="https://myungsub.github.io/CAIN",
        expected_layout="test-easy.txt, test-medium.txt, test-hard.txt, test-extreme.txt, optionally in eval_modes/, "
        "and the test/ directory that they refer to",
    ),
    "sintel": TestSet(
        title="Sintel",
        purpose="flow",
        list_subsets=_list_sintel_subsets,
        sample_count=2 * 1041,
        download_location="http://sintel.is.tue.mpg.de",
        expected_layout="training/clean/SCENE/frame_0001.png (or final/) and training/flow/SCENE/frame_0001.flo",
    ),
    "kitti": TestSet(
        title="KITTI 2015",
        purpose="flow",
        list_subsets=lambda root: {"": list_kitti_pairs(root)},
        sample_count=200,
        download_location="https://www.cvlibs.net/datasets/kitti/eval_scene_flow.php?benchmark=flow",
        expected_layout="training/image_2/000000_10.png and _11.png, and training/flow_occ/000000_10.png",
    ),
    "middlebury-flow": TestSet(
        title="Middlebury",
        purpose="flow",
        list_subsets=lambda root: {"": list_middlebury_pairs(root)},
        sample_count=8,
        download_location=_MIDDLEBURY_URL,
        expected_layout="other-data/SCENE/frame10.png and frame11.png, and other-gt-flow/SCENE/flow10.flo",
    ),
}
