import numpy as np
import pytest

from mvfi_cli.datasets.flow.detection import detect_flow_pairs
from mvfi_cli.datasets.flow.flying_chairs import SPLIT_LIST, list_chairs_pairs
from mvfi_cli.flow.files import FLOW_ENCODERS, encode_kitti
from mvfi_cli.main import main
from mvfi_models import MvfiError
from tests.support.flow_pairs import compute_warp_error, make_translated_pair, write_image

THINGS_FRAMES = "frames_cleanpass/TRAIN/A/0000/left"
THINGS_FLOWS = "optical_flow/TRAIN/A/0000"
LAYOUTS = {
    "chairs": ("data/00001_img1.ppm", "data/00001_img2.ppm", "data/00001_flow.flo"),
    "things": (
        f"{THINGS_FRAMES}/0006.png",
        f"{THINGS_FRAMES}/0007.png",
        f"{THINGS_FLOWS}/into_future/left/OpticalFlowIntoFuture_0006_L.pfm",
    ),
    "things backward": (
        f"{THINGS_FRAMES}/0015.png",
        f"{THINGS_FRAMES}/0014.png",
        f"{THINGS_FLOWS}/into_past/left/OpticalFlowIntoPast_0015_L.pfm",
    ),
    "sintel": ("training/clean/a/frame_0009.png", "training/clean/a/frame_0010.png", "training/flow/a/frame_0009.flo"),
    "kitti": ("training/image_2/000010_10.png", "training/image_2/000010_11.png", "training/flow_occ/000010_10.png"),
    "middlebury": ("other-data/A/frame10.png", "other-data/A/frame11.png", "other-gt-flow/A/flow10.flo"),
}
SAMPLE = make_translated_pair(3, -2, 64, 72)


def write_sample_files(root, names):
    first, second, flow = (root / name for name in names)
    write_image(first, SAMPLE.first)
    write_image(second, SAMPLE.second)
    flow.parent.mkdir(parents=True, exist_ok=True)
    flow.write_bytes(FLOW_ENCODERS.get(flow.suffix, encode_kitti)(SAMPLE.flow))
    flow.with_name(f"._{flow.name}").write_bytes(b"resource fork")
    return first, second


@pytest.mark.parametrize("name", LAYOUTS)
def test_official_layout_is_read_and_errors_name_missing_images(tmp_path, name):
    first, second = write_sample_files(tmp_path, LAYOUTS[name])
    (sample,) = detect_flow_pairs(tmp_path)
    assert all(map(np.array_equal, sample, SAMPLE))
    second.unlink()
    with pytest.raises(MvfiError, match=second.name):
        detect_flow_pairs(tmp_path)[0]
    first.unlink()
    with pytest.raises(MvfiError, match="flows but not their images"):
        detect_flow_pairs(tmp_path)


def test_other_paths_are_not_detected_as_flow_datasets(tmp_path):
    assert detect_flow_pairs(tmp_path) is None
    assert detect_flow_pairs(tmp_path / "absent") is None
    assert detect_flow_pairs(write_image(tmp_path / "a.png", SAMPLE.first)) is None


@pytest.mark.parametrize("content", [b"1\n2\n1\n", b"\xef\xbb\xbf1\r\n2\r\n\r\n1 \r\n\r\n"])
def test_chairs_split_follows_the_split_list(tmp_path, content):
    for number in "123":
        write_sample_files(tmp_path, [name.replace("00001", f"0000{number}") for name in LAYOUTS["chairs"]])
    (tmp_path / SPLIT_LIST).write_bytes(content)
    for root in tmp_path, tmp_path / "data":
        assert [files.flow.name for files in detect_flow_pairs(root).paths] == ["00001_flow.flo", "00003_flow.flo"]
    assert len(list_chairs_pairs(tmp_path, "validation")) == 1
    (tmp_path / SPLIT_LIST).write_text("1\n")
    with pytest.raises(MvfiError, match="for each of 3 pairs"):
        detect_flow_pairs(tmp_path)


def test_train_command_accepts_a_flow_dataset(tmp_path):
    write_sample_files(tmp_path / "kitti", LAYOUTS["kitti"])
    recipe_text = 'base = "flownet-s"\nbudget.steps = 2\nvalidations = 1\narchitecture.width = 0.05'
    (tmp_path / "recipe.toml").write_text(recipe_text)
    data_options = ["--data", str(tmp_path / "kitti"), "--validation", str(tmp_path / "kitti")]
    assert main(["train", str(tmp_path / "recipe.toml"), *data_options, "--out", str(tmp_path / "run")]) == 0
    assert (tmp_path / "run/best.safetensors").is_file()


@pytest.mark.parametrize("name", ["flying-chairs", "kitti2015", "sintel", "middlebury"])
def test_real_dataset_flow_aligns_its_images(data_directory, name):
    first, second, flow = detect_flow_pairs(data_directory / name)[0]
    assert compute_warp_error(first, second, flow) < compute_warp_error(first, second, -flow) * 0.7
