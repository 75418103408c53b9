import csv
import io
import json
import re
import shutil
import subprocess
import sys

import pytest

from mvfi_cli.bench.speed.suite import FRAME_SIZES
from mvfi_cli.commands.bench import TEST_SET_COMMANDS
from mvfi_cli.main import main
from mvfi_models.weights import BUNDLED_DIRECTORY
from tests.support import dataset_fixtures
from tests.support.clips import make_panning_frames, write_clip

INTERPOLATION_SUITES = list(TEST_SET_COMMANDS["Interpolation"])
FLOW_SUITES = list(TEST_SET_COMMANDS["Flow"])


def write_test_set(suite, root):
    getattr(dataset_fixtures, f"write_{suite.replace('-', '_')}")(root)
    return root


def strip_timings(result):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in result["rows"]]


@pytest.mark.parametrize("suite", INTERPOLATION_SUITES)
def test_interpolation_suite_reports_model_baseline_and_paper(suite, tmp_path, run_bench):
    result = run_bench(suite, "--data", write_test_set(suite, tmp_path), "--model", "fast")
    model_row, baseline_row, *paper_rows = result["rows"]
    assert model_row["model"] == "fast"
    assert baseline_row["model"] == "mean of the two frames"
    assert result["partial"] is True
    assert model_row["psnr"] > baseline_row["psnr"] + 3
    assert model_row["ssim"] > baseline_row["ssim"]
    assert model_row["ie"] < baseline_row["ie"]
    assert model_row["parameters"] > 1e5
    assert 5 < model_row["gmacs"] < 20
    assert paper_rows
    assert all(row["source"] == "paper" and "(paper)" in row["model"] for row in paper_rows)
    assert ("extreme_psnr" in model_row) == (suite == "snu-film")


@pytest.mark.parametrize("suite", FLOW_SUITES)
def test_flow_suite_reports_model_and_baseline(suite, tmp_path, run_bench):
    result = run_bench(suite, "--data", write_test_set(suite, tmp_path), "--model", "raft-s")
    model_row, baseline_row, *_ = result["rows"]
    assert (baseline_row["epe"], baseline_row["f1"], baseline_row["under_5px"]) == (5, 100, 0)
    assert model_row["epe"] < 1
    assert model_row["f1"] < 5


@pytest.mark.parametrize("suite", INTERPOLATION_SUITES + FLOW_SUITES)
def test_error_names_missing_test_set_or_frame(suite, tmp_path, monkeypatch, capture_error):
    monkeypatch.chdir(tmp_path)
    assert re.search(r"data/\S+ does not contain .* Download it from http.* must contain", capture_error(suite))
    root = write_test_set(suite, tmp_path / "set")
    missing_path = min(path for path in root.rglob("*.png") if "flow_occ" not in str(path))
    missing_path.unlink()
    assert f"{missing_path} is missing" in capture_error(suite, "--data", root)


@pytest.mark.parametrize("suite", ["vimeo90k", "snu-film"])
def test_list_files_accept_bom_crlf_and_blank_lines(suite, tmp_path, run_bench):
    expected = strip_timings(run_bench(suite, "--data", write_test_set(suite, tmp_path), "--model", "fast"))
    for path in tmp_path.glob("*.txt"):
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    if suite == "snu-film":
        shutil.move(tmp_path / "test/GOPRO_test", tmp_path)
        (tmp_path / "test").rmdir()
    assert strip_timings(run_bench(suite, "--data", tmp_path, "--model", "fast")) == expected


def test_model_name_is_escaped_in_every_format(tmp_path, monkeypatch, capsys, capture_error):
    monkeypatch.chdir(tmp_path)
    model_name = "=1|[red]<b>.safetensors"
    shutil.copy(BUNDLED_DIRECTORY / "fast.safetensors", model_name)
    command = ["middlebury", "--data", str(write_test_set("middlebury", tmp_path)), "--model", model_name]

    def capture_output(*options):
        assert main(["bench", *command, *options]) == 0
        return capsys.readouterr().out

    table = capture_output("--report", "report.html")
    assert model_name in table
    assert "partial: 2 of 12" in table
    assert next(csv.DictReader(io.StringIO(capture_output("--csv"))))["model"] == f"'{model_name}"
    assert r"| =1\|\[red\]\<b\>.safetensors |" in capture_output("--markdown")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<b>" not in page
    assert 'id="line2d_' in page
    assert page.count("<img") == page.count('src="data:') == 8
    assert "--overwrite" in capture_error(*command, "--report", "report.html")


@pytest.mark.parametrize("command", [["kitti"], ["clips", "--data", "x"], ["speed"], ["ablation"], ["flow-study"]])
def test_output_options_are_validated_before_suite_runs(command, tmp_path, monkeypatch, capture_error):
    monkeypatch.chdir(tmp_path)
    assert "mutually exclusive" in capture_error(*command, "--json", "--markdown")
    assert "--report must end in .html, got 'report.txt'" in capture_error(*command, "--report", "report.txt")


def test_clips_suite_scores_each_readable_clip(tmp_path, run_bench, capture_error):
    write_clip(tmp_path / "a.mkv", make_panning_frames(20, 96, 64))
    write_clip(tmp_path / "b.mkv", make_panning_frames(5, 96, 64))
    (tmp_path / "c.mp4").write_text("no video")
    result = run_bench("clips", "--data", tmp_path, "--gap", 4, "--frames", 3, "--model", "fast")
    model_row, baseline_row, *clip_rows = result["rows"]
    assert result["samples"] == 4
    assert len(clip_rows) == 4
    assert model_row["psnr"] > baseline_row["psnr"] + 5
    message = capture_error("clips", "--data", tmp_path / "b.mkv", "--gap", 8)
    assert "no video with 9 consecutive moving frames" in message


def test_speed_suite_times_model_and_peer(monkeypatch, run_bench, capture_error):
    monkeypatch.setitem(FRAME_SIZES, "tiny", (96, 64))
    monkeypatch.setattr("mvfi_cli.bench.speed.stages.MIN_RENDER_SECONDS", 0)
    command = ["speed", "--size", "tiny", "--frames", 3, "--factor", 2, "--model", "fast"]
    peer = f"copy={sys.executable} -c 'import shutil, sys; shutil.copy(*sys.argv[1:])' {{in}} {{out}}"
    model_row, peer_row = run_bench(*command, "--peer", peer)["rows"]
    percentages = {key: value for key, value in model_row.items() if key.endswith("share")}
    assert list(percentages) == ["prepare_share", "match_share", "render_share", "video_share"]
    assert sum(percentages.values()) == pytest.approx(100)
    assert model_row["memory_mib"] > 100
    assert peer_row["model"] == "copy"
    assert "file_seconds" in peer_row
    assert "NAME=COMMAND" in capture_error(*command, "--peer", "copy")


def test_network_only_speed_suite_requires_neither_pyav_nor_matplotlib():
    program = """
import sys
sys.modules["av"] = sys.modules["matplotlib"] = None  # importing them now raises ImportError
from mvfi_cli.bench.speed import stages, suite
from mvfi_cli.main import main
suite.FRAME_SIZES["tiny"] = 96, 64
stages.MIN_RENDER_SECONDS = 0
sys.exit(main("bench speed --network-only --size tiny --factor 2 --model fast --json".split()))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    (row,) = json.loads(process.stdout)["rows"]
    assert row["network_seconds"] > 0
    assert "file_seconds" not in row


@pytest.mark.parametrize(
    ("suite", "baseline_psnr", "baseline_ie", "min_model_psnr"),
    [("middlebury", 28.00, 5.74, 35.2), ("ucf101", 32.83, None, 34.5)],
)
def test_real_test_set_scores_match_reference_values(
    suite, baseline_psnr, baseline_ie, min_model_psnr, data_directory, run_bench
):
    model_row, baseline_row, *_ = run_bench(suite, "--data", data_directory / suite, "--model", "fast")["rows"]
    assert round(baseline_row["psnr"], 2) == baseline_psnr
    if baseline_ie is not None:
        assert round(baseline_row["ie"], 2) == baseline_ie
    assert model_row["psnr"] > min_model_psnr
