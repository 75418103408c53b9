"""Checks the extras against torch and against the text that names them. `.ci/run` also resolves them with pip."""

import re
import tomllib
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


@pytest.mark.skipif(torch.version.cuda is None, reason="this build of torch has no CUDA")
def test_cupy_extras_match_the_cuda_major_version_of_torch():
    cupy_versions = set(re.findall(r"cupy-cuda(\d+)x", str(EXTRAS)))
    assert cupy_versions == {torch.version.cuda.partition(".")[0]}


def test_documentation_and_messages_name_only_existing_extras():
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("mvfi_cli/**/*.py"), *ROOT.glob("models/**/*.py")]
    text = "\n".join(path.read_text("utf-8") for path in paths)
    names = re.findall(r"'\.\[(\w+)]'", text) + re.findall(r"(?:mvfi's |`)(\w+)`? extra\b", text)
    assert {"cuda13", "cluster"} <= set(names) <= set(EXTRAS)
