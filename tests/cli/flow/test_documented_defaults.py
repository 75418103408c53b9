"""The defaults that docs/flow.md states are those of the code and the bundled weights."""

import re
from pathlib import Path

import pytest

import mvfi_models
from mvfi_cli.flow.estimator import DEFAULT_VIDEO_MAX_SIDE

PAGE = (Path(__file__).parents[3] / "docs/flow.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["raft-s", "flownet-s"])
def test_documented_step_count_matches_weights(name):
    [step_count] = re.findall(rf"^\| `{name}`.*`--steps`.*?\((\d+)\)", PAGE, re.MULTILINE)
    assert mvfi_models.load(name, "cpu").architecture.steps == int(step_count)


def test_documented_model_and_video_size_match_defaults():
    assert f"| `{mvfi_models.load('auto', 'cpu', purpose='flow').name}` (default)" in PAGE
    assert f"downscaled to {DEFAULT_VIDEO_MAX_SIDE:,} pixels" in PAGE
