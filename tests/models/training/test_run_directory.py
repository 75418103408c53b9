"""A run's directory belongs to one recipe, one dataset and one process group at a time."""

import sys

import numpy as np
import psutil
import pytest

from mvfi_cli.datasets.footage import read_footage
from mvfi_cli.main import main
from mvfi_models import MvfiError
from mvfi_models.training.interpolation.task import InterpolationTask
from mvfi_models.training.recipe import read_recipe
from mvfi_models.training.task import TrainingData, ValidationResult
from mvfi_models.training.trainer import TrainingCallback, train_network
from tests.fixtures.archives import extract_fixture
from tests.support.images import make_panning_shot
from tests.support.training import TINY_RECIPE, write_numbered_frames

DATA_PARTS = {
    "shots": [make_panning_shot()],
    "samples": [make_panning_shot(3)],
    "validation_set": [make_panning_shot(3)],
}


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    return read_recipe(tmp_path / "tiny.toml", budget={"steps": 1}, task={"samples": {"synthetic": 0}})


def build_data(**changes):
    return TrainingData(**DATA_PARTS | changes)


def test_resume_rejects_other_data_of_equal_size_but_tolerates_rounding(recipe, tmp_path):
    train_network(recipe, build_data(decoder_version=2), tmp_path)
    for name, [frames] in DATA_PARTS.items():
        with pytest.raises(MvfiError, match="differs in its data"):
            train_network(recipe, build_data(decoder_version=2, **{name: [frames[:, ::-1]]}), tmp_path)
    assert train_network(recipe, build_data(decoder_version=2, shots=[make_panning_shot() ^ 1]), tmp_path).is_finished


def test_resume_after_decoder_change_warns_about_shots_but_rejects_other_data(recipe, tmp_path, caplog):
    train_network(recipe, build_data(decoder_version=1), tmp_path)
    other_shots = [make_panning_shot(5), make_panning_shot(7)]
    for changes in {"samples": other_shots}, {"shots": []}, {"shots": other_shots, "decoder_version": None}:
        with pytest.raises(MvfiError, match="differs in its data"):
            train_network(recipe, build_data(**{"decoder_version": 2} | changes), tmp_path)
    assert train_network(recipe, build_data(decoder_version=2, shots=other_shots), tmp_path).is_finished
    assert caplog.text.count("footage could not be compared") == 1


def test_locked_directory_rejects_a_second_run(recipe, tmp_path):
    data = build_data(samples=[])
    errors = []

    class ConcurrentRunCallback(TrainingCallback):
        def should_stop(self):
            with pytest.raises(MvfiError, match="another run is training") as error:
                train_network(recipe, data, tmp_path)
            errors.append(error)
            return False

    assert train_network(recipe, data, tmp_path, ConcurrentRunCallback()).is_finished
    assert len(errors) == 1


@pytest.mark.parametrize(("final_score", "expects_message"), [(0.0, True), (2.0, False)])
def test_run_reports_when_initial_weights_remain_best(tmp_path, monkeypatch, capsys, final_score, expects_message):
    monkeypatch.chdir(extract_fixture("training", tmp_path))
    (tmp_path / "tiny.toml").write_text("task.samples.synthetic = 0" + TINY_RECIPE)
    scores = iter([1.0, final_score])
    monkeypatch.setattr(InterpolationTask, "validate_network", lambda *_: ValidationResult(next(scores), {}, {}))
    assert main(["train", "tiny.toml", "--data", "footage.mvfipack", "--steps", "1"]) == 0
    assert ("still holds the initial weights" in capsys.readouterr().err) is expects_message


@pytest.mark.parametrize("corruption", ["truncated", "bit flip", "deleted"])
def test_unusable_checkpoint_names_the_weights_to_continue_from(tmp_path, monkeypatch, capsys, corruption):
    monkeypatch.chdir(extract_fixture("training", tmp_path))
    checkpoint_path = tmp_path / "runs/finetune/checkpoint.pt"
    content = bytearray(checkpoint_path.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint_path.write_bytes(content[:1000] if corruption == "truncated" else content)
    if corruption == "deleted":
        checkpoint_path.unlink()
    assert main(["train"]) == 1
    assert "another output directory, and set start to runs/finetune/last.safetensors" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file descriptor count")
def test_shots_hold_no_file_descriptors(tmp_path):
    write_numbered_frames(tmp_path / "frames", make_panning_shot(4))
    descriptor_count = psutil.Process().num_fds()
    shots = read_footage([tmp_path] * 20, 1)
    assert psutil.Process().num_fds() <= descriptor_count
    assert np.array_equal(shots, [make_panning_shot(4)] * 20)
