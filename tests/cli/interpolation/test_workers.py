"""Rendering in several processes, and on a real Ray cluster on the loopback interface."""

import os
import socket
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import av
import pytest
import torch

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.executors import process_pool
from mvfi_cli.interpolation.executors.cluster import run_on_cluster
from mvfi_cli.interpolation.executors.task import SegmentTask, bind_encoder_to_device
from mvfi_cli.interpolation.executors.workers import Workers
from mvfi_cli.interpolation.job import Job
from mvfi_cli.interpolation.job_key import compute_job_key
from mvfi_cli.media.encode.encoding import Encoding
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_models.errors import MvfiError
from tests.cli.interpolation.test_resume import make_multishot_frames
from tests.support.clips import (
    AudioTrack,
    are_frames_equal,
    make_panning_frames,
    read_frame_times,
    read_frames,
    run_interpolation,
    write_clip,
)
from tests.support.fake_model import CurvedMotionModel


class CrashingModel(CurvedMotionModel):
    """Records each process ID in `directory`, and exits the first process that reaches the middle of a segment."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def render_frame(self, *arguments, **options):
        (self.directory / f"{os.getpid()}.pid").touch()
        if len(self.render_calls) == 5 and not (self.directory / "crashed").exists():
            (self.directory / "crashed").touch()
            os._exit(9)
        return super().render_frame(*arguments, **options)


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip("a.mp4", make_multishot_frames(), tracks=[AudioTrack(3.84)], gop_size=12)


def run_distributed_job(clip, model, workers):
    options = Options.from_keywords(lossless=True, segment_frames=20)
    return Job([str(clip)], "b.mp4", options, workers=workers).run(model)


def assert_matches_single_process(clip, report):
    reference = run_interpolation(clip, "reference.mp4", CurvedMotionModel(), lossless=True)
    assert (report.frames, report.cuts) == (reference.frames, reference.cuts)
    assert read_frame_times("b.mp4") == read_frame_times("reference.mp4")
    assert are_frames_equal(read_frames("b.mp4"), read_frames("reference.mp4"))
    assert len(list(Path().glob("*.pid"))) > 1
    assert not list(Path().glob(".*"))


def test_process_pool_resumes_after_worker_crash(clip, tmp_path, monkeypatch):
    # As on Windows, where `Pipe` returns PipeConnections, which do not derive from Connection.
    monkeypatch.setattr(process_pool, "Connection", type("Connection", (), {}))
    model = CrashingModel(tmp_path)
    workers = Workers.from_options("cpu,cpu", None)
    with pytest.raises(MvfiError, match="the worker on cpu died"):
        run_distributed_job(clip, model, workers)
    assert not Path("b.mp4").exists()
    assert_matches_single_process(clip, run_distributed_job(clip, model, workers))


def test_unavailable_device_is_rejected_for_single_segment_job(clip):
    with pytest.raises(MvfiError, match="cuda:99 is not available"):
        run_interpolation(clip, "b.mp4", CurvedMotionModel(), device="cpu,cuda:99")
    assert not Path("b.mp4").exists()


@pytest.fixture
def cluster_address(monkeypatch):
    """The address of a cluster with a head node without CPUs, and two worker nodes with one nominal GPU each."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # restricts Ray to the loopback interface
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    # Even without a dashboard, this server would query the cloud providers' metadata address.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    cluster = cluster_utils.Cluster()
    try:
        for count in (0, 1, 1):
            cluster.add_node(num_cpus=count, num_gpus=count, node_ip_address="127.0.0.1", include_dashboard=False)
        yield cluster.address
    finally:
        cluster.shutdown()


def test_cluster_retries_segment_after_worker_crash(clip, tmp_path, cluster_address):
    report = run_distributed_job(clip, CrashingModel(tmp_path), Workers.from_options(None, cluster_address))
    assert (tmp_path / "crashed").exists()
    assert cluster_address in report.device
    assert len(list(tmp_path.glob("*.pid"))) <= 3  # for 10 segments: two workers and one replacement
    assert_matches_single_process(clip, report)


@pytest.mark.parametrize("address", ["local", "auto", "", "ray://127.0.0.1:1", "127.0.0.1:99999"])
def test_cluster_option_requires_host_and_port(address):
    with pytest.raises(MvfiError, match="must be the head node's address"):
        Workers.from_options(None, address)


def test_unreachable_cluster_is_rejected():
    with socket.socket() as bound_socket, pytest.raises(MvfiError, match=r"cannot connect to the cluster|requires Ray"):
        bound_socket.bind(("127.0.0.1", 0))
        Workers.from_options(None, f"127.0.0.1:{bound_socket.getsockname()[1]}")


def test_version_mismatch_names_both_versions(monkeypatch):
    ray = pytest.importorskip("ray")

    def raise_version_mismatch(*_, **__):
        ray._private.utils.check_version_info({"ray_version": "1.2.3", "python_version": "3.9.1"}, "node 127.0.0.1")

    monkeypatch.setattr(ray, "init", raise_version_mismatch)
    with pytest.raises(MvfiError, match=rf"Ray: 1\.2\.3 Python: 3\.9\.1 .* Ray: {ray.__version__}"):
        next(run_on_cluster(None, [], "127.0.0.1:1"))


@pytest.fixture
def nvenc_plan(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(3))
    plan = Job([str(clip)], None, Options.from_keywords(codec="libx264")).plan
    encoding = replace(plan.mux_config.encoding, encoder="h264_nvenc", settings={})
    return replace(plan, options=Options(), mux_config=replace(plan.mux_config, encoding=encoding))


def test_cluster_job_does_not_rely_on_the_local_nvenc(nvenc_plan):
    plan = Workers(cluster_address="127.0.0.1:1").adapt_plan(nvenc_plan, torch.device("cpu"))
    assert plan.mux_config.encoding.encoder == "libx264"


def test_worker_reports_unavailable_encoder(nvenc_plan, tmp_path, monkeypatch):
    def raise_permission_error(encoding):
        raise av.error.PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(Encoding, "read_parameter_sets", raise_permission_error)
    with pytest.raises(MvfiError, match="cannot open the encoder h264_nvenc"):
        SegmentTask(nvenc_plan, CurvedMotionModel(), b"").write_segment(SegmentFile(tmp_path, 0), "cpu")


def test_nvenc_uses_the_worker_gpu_if_it_has_an_encoder(nvenc_plan, monkeypatch):
    def read_parameter_sets(encoding):
        if encoding.gpu_index == 2:
            raise av.error.PermissionError(1, "Operation not permitted")
        return b"parameter sets"

    monkeypatch.setattr(Encoding, "read_parameter_sets", read_parameter_sets)
    plans = [bind_encoder_to_device(nvenc_plan, torch.device("cuda", index)) for index in (1, 2)]
    with av.open(BytesIO(), "w", "mp4") as output:
        gpu_options = [plan.mux_config.encoding.add_stream(output).codec_context.options.get("gpu") for plan in plans]
    assert gpu_options == ["1", None]
    assert compute_job_key(plans[0], "model") == compute_job_key(nvenc_plan, "model")
