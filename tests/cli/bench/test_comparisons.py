"""Outside models, saved predictions, optional metrics and the layouts of downloaded test sets."""

import shlex
import shutil
import sys

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from mvfi_cli.bench.metrics.flicker import measure_flicker
from mvfi_cli.bench.metrics.frames import ScoredFrames
from mvfi_cli.bench.metrics.lpips import Lpips
from mvfi_cli.bench.metrics.vmaf import measure_vmaf
from mvfi_cli.main import main
from mvfi_models import MvfiError
from mvfi_models.vgg import IMAGENET_MEAN, IMAGENET_STD, STAGE_LAYER_INDICES
from tests.support import dataset_fixtures
from tests.support.clips import make_panning_frames, write_clip, write_image
from tests.support.vgg import CHANNEL_COUNT, write_vgg_weights

MODULE_SOURCE = """
import torch

def shift(first, second):
    print("this must not reach the JSON")
    return torch.cat([first[..., 3:], second[..., -6:-3]], -1)

class Blend(torch.nn.Module):
    def forward(self, first, second, t):
        assert not self.training
        return first.lerp_(second, t).add_(0.25 / 255)

def estimate(first, second):
    return torch.tensor([3.0, 4.0]).view(2, 1, 1).expand(2, *first.shape[2:])

def scale(first, second):
    return first * 255

def fail(first, second):
    raise KeyError("weights")
"""
BLEND = "--model", "outside:Blend"


@pytest.fixture(autouse=True)
def _create_outside_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "outside.py").write_text(MODULE_SOURCE)
    yield
    sys.modules.pop("outside", None)


@pytest.fixture
def vimeo_root(tmp_path):
    dataset_fixtures.write_vimeo90k(tmp_path / "data/vimeo90k")
    return tmp_path / "data/vimeo90k"


@pytest.fixture
def lpips_paths(tmp_path):
    """The linear layers, placed and saved as in the `lpips` package, and VGG-16."""
    vgg_path = write_vgg_weights(tmp_path / "vgg.safetensors")
    linear_path = tmp_path / "site/lpips/weights/v0.1/vgg.pth"
    linear_path.parent.mkdir(parents=True)
    (tmp_path / "site/lpips/__init__.py").write_text("raise AssertionError('must not be imported')")
    torch.save({f"lin{index}.model.1.weight": torch.rand(1, CHANNEL_COUNT, 1, 1) for index in range(5)}, linear_path)
    return linear_path, vgg_path


def test_outside_models_are_scored_beside_bundled_one(vimeo_root, run_bench):
    rows = run_bench("vimeo90k", "--model", "outside.py:shift", *BLEND, "--model", "fast")["rows"]
    shift_row, blend_row, bundled_row, baseline_row, *_ = rows
    assert (shift_row["model"], shift_row["psnr"]) == ("outside.py:shift", 100)
    assert blend_row["psnr"] == baseline_row["psnr"] < bundled_row["psnr"]
    assert blend_row["seconds"] > 0


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent:run", "No module named 'absent'"),
        ("outside:absent", "has no attribute 'absent'"),
        ("outside:torch", "must be callable"),
        ("outside:estimate", "must return a tensor of the shape (1, 3, 48, 64), not (2, 48, 64)"),
        ("outside:scale", "if its range is 0 to 255"),
        ("outside:fail", "KeyError: 'weights'"),
    ],
)
def test_error_names_failure_of_outside_model(vimeo_root, capture_error, reference, message):
    assert message in capture_error("vimeo90k", "--model", reference)


def test_saved_predictions_are_matched_by_path(vimeo_root, tmp_path, run_bench, capture_error):
    shutil.copytree(vimeo_root / "sequences", "mirrored")
    shutil.copytree(vimeo_root / "sequences", "renamed", ignore=shutil.ignore_patterns("im[23].png"))
    rows = run_bench("vimeo90k", *BLEND, "--predictions", "mirrored", "--predictions", "renamed")["rows"]
    blend_row, mirrored_row, renamed_row, *_ = rows
    assert (mirrored_row["model"], mirrored_row["psnr"]) == ("mirrored", 100)
    assert renamed_row["psnr"] < blend_row["psnr"]
    assert "seconds" not in mirrored_row

    prediction_path = tmp_path / "mirrored/00002/0001/im2.png"
    write_image(prediction_path, make_panning_frames(1, 32, 32)[0])
    assert "im2.png is 32x32, but" in capture_error("vimeo90k", *BLEND, "--predictions", "mirrored")
    prediction_path.unlink()
    assert "is missing: expected mirrored/00002/0001/im2.png" in capture_error("vimeo90k", "--predictions", "mirrored")


def test_flow_predictions_require_directory_per_subset(tmp_path, run_bench, capture_error):
    dataset_fixtures.write_sintel(tmp_path / "data/sintel")
    for render_pass in ("clean", "final"):
        shutil.copytree("data/sintel/training/flow", f"saved/{render_pass}")
    rows = run_bench("sintel", "--model", "outside:estimate", "--predictions", "saved")["rows"]
    assert [row["epe"] for row in rows[:3]] == [0, 0, 5]
    assert "for both clean and final" in capture_error("sintel", "--predictions", "saved/clean")


@pytest.mark.parametrize("data_path", ["data", "data/vimeo_interp_test", "data/vimeo_interp_test/target"])
def test_vimeo_test_download_is_read(vimeo_root, run_bench, data_path):
    (vimeo_root / "sequences").rename(vimeo_root / "target")
    vimeo_root.rename("data/vimeo_interp_test")
    assert run_bench("vimeo90k", "--data", data_path, *BLEND)["samples"] == 2


def test_snu_film_lists_are_read_from_eval_modes(tmp_path, run_bench):
    root = tmp_path / "SNU-FILM"
    dataset_fixtures.write_snu_film(root)
    (root / "eval_modes").mkdir()
    for path in list(root.glob("*.txt")):
        path.rename(root / "eval_modes" / path.name)
    result = run_bench("snu-film", "--data", root, *BLEND, "--metric", "vmaf")
    assert result["samples"] == 4
    assert 0 < result["rows"][0]["extreme_vmaf"] < 100


def test_optional_metrics_rank_exact_prediction_above_blend(vimeo_root, lpips_paths, run_bench, monkeypatch):
    monkeypatch.syspath_prepend("site")
    options = ["--metric=lpips", "--metric=vmaf", "--metric=flicker", "--vgg-weights", lpips_paths[1]]
    exact_row, blend_row, *_ = run_bench("vimeo90k", "--model", "outside:shift", *options)["rows"]
    assert exact_row["lpips"] == pytest.approx(0, abs=1e-9)
    assert blend_row["lpips"] > 1e-3
    assert exact_row["vmaf"] > 97 > blend_row["vmaf"]
    assert exact_row["detail_flicker"] < 5 < blend_row["detail_flicker"]


def test_lpips_of_central_crop_matches_its_definition(lpips_paths):
    linear_path, vgg_path = lpips_paths
    images = make_panning_frames(2)
    vgg = load_file(vgg_path)
    x = torch.tensor(np.stack(images))[:, 8:40, 16:48] / 255
    x = ((x - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(0, 3, 1, 2)
    expected = 0
    for layer_indices, weight in zip(STAGE_LAYER_INDICES, torch.load(linear_path).values(), strict=True):
        for index in layer_indices:
            x = F.conv2d(x, vgg[f"features.{index}.weight"], vgg[f"features.{index}.bias"], padding=1).relu()
        expected += F.conv2d((x / (x.norm(dim=1, keepdim=True) + 1e-10)).diff(dim=0) ** 2, weight).mean().item()
        x = F.max_pool2d(x, 2)
    lpips = Lpips(linear_path, str(vgg_path), 32, torch.device("cpu"))
    assert lpips.measure_distance(ScoredFrames(*images, *images)) == {"lpips": pytest.approx(expected, rel=1e-3)}


def test_errors_name_invalid_metric_setting(vimeo_root, lpips_paths, capture_error, monkeypatch):
    linear_path, vgg_path = lpips_paths
    command = ["vimeo90k", "--metric", "lpips", "--vgg-weights", vgg_path]
    monkeypatch.setitem(sys.modules, "lpips", None)
    assert "requires mvfi's lpips extra" in capture_error(*command)
    assert "does not hold LPIPS's linear layers" in capture_error(*command, "--lpips-weights", vgg_path)
    assert "cannot read absent.pth" in capture_error(*command, "--lpips-weights", "absent.pth")
    torch.save({"lin0.model.1.weight": print}, linear_path)
    assert "holds objects other than tensors" in capture_error(*command, "--lpips-weights", linear_path)
    assert main(["bench", "vimeo90k", "--metric", "fid"]) == main(["bench", "vimeo90k", "--lpips-crop", "64"]) == 2
    with pytest.raises(MvfiError, match="at least 32 pixels per side, got 16x16"):
        measure_vmaf(ScoredFrames(*make_panning_frames(4, 16, 16)))


def test_flicker_separates_blur_from_brightness_change():
    image = make_panning_frames(1)[0] // 2
    brighter_scores = measure_flicker(ScoredFrames(image, image, image + 3, image))
    assert brighter_scores == pytest.approx({"detail_flicker": 0, "brightness_flicker": 3}, abs=0.01)
    blurred_scores = measure_flicker(ScoredFrames(image, image, cv2.GaussianBlur(image, (0, 0), 2), image))
    assert blurred_scores["detail_flicker"] > 30
    assert blurred_scores["brightness_flicker"] < 0.5


def test_videos_suite_scores_models_peers_and_saved_videos(tmp_path, run_bench, capture_error):
    frames = make_panning_frames(14, 96, 64)
    for directory in ("clips", "saved"):
        (tmp_path / directory).mkdir()
    for name, frame_count in (("a", 14), ("b", 6)):
        write_clip(f"clips/{name}.mkv", frames[:frame_count], codec="ffv1")
        write_clip(f"saved/{name}.x2.mkv", frames[1::2], codec="ffv1")
    copy_command = [sys.executable, "-c", "import shutil, sys; shutil.copy('saved/a.x2.mkv', sys.argv[2])"]
    peer = f"peer={shlex.join(copy_command)} {{in}} {{out}}"
    command = ["videos", "--data", "clips", "--gap", 4, "--frames", 2, *BLEND, "--predictions", "saved"]
    result = run_bench(*command, "--skip", 1, "--model", "fast", "--peer", peer, "--metric", "flicker")
    blend_row, bundled_row, peer_row, saved_row, *clip_rows = result["rows"]
    assert (result["samples"], len(clip_rows)) == (3, 8)
    assert blend_row["luma_psnr"] + 5 < bundled_row["luma_psnr"] < 60
    assert blend_row["detail_flicker"] > bundled_row["detail_flicker"]
    assert peer_row["luma_psnr"] == saved_row["luma_psnr"] == pytest.approx(68.13, abs=0.01)

    write_clip("saved/a.x2.mkv", frames[4::2], codec="ffv1")
    assert "is not aligned with clips/a.mkv" in capture_error(*command)
    write_clip("saved/a.x2.mkv", frames[:1], codec="ffv1")
    assert "has fewer than 4 frames" in capture_error(*command)
    assert "has fewer than 25 frames" in capture_error(*command, "--skip", 20)
