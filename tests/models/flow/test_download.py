"""`raft-large`, served from a loopback server."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch

import mvfi_models
from mvfi_cli.main import main
from mvfi_models import MvfiError
from mvfi_models.downloads import DOWNLOADS
from tests.models.flow.test_checkpoints import make_checkpoints

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    path = tmp_path / "raft.pth"
    torch.save(make_checkpoints(small=False)[1], path)
    monkeypatch.setenv("MVFI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        download = DOWNLOADS["raft-large"]._replace(
            url=f"http://127.0.0.1:{server.server_port}/raft.pth", sha256=hashlib.sha256(path.read_bytes()).hexdigest()
        )
        monkeypatch.setitem(DOWNLOADS, "raft-large", download)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield path
        server.shutdown()


def test_checkpoint_is_downloaded_once_and_again_if_the_cache_is_corrupt(served_file, tmp_path, capsys):
    command = ["flow", EXAMPLES / "first.png", EXAMPLES / "second.png", "-o", tmp_path / "a.flo"]
    assert main([*map(str, command), "--model", "raft-large", "--max-side", "64", "--steps", "1"]) == 0
    output = capsys.readouterr()
    assert "with raft-large" in output.out
    assert "BSD-3-Clause" in output.err
    assert "100" in output.err
    assert not mvfi_models.load("raft-large", "cpu").architecture.small
    assert "Downloading" not in capsys.readouterr().err
    cached_file = tmp_path / "cache/models/raft.pth"
    cached_file.write_bytes(b"corrupt")
    mvfi_models.load("raft-large", "cpu")
    assert cached_file.read_bytes() == served_file.read_bytes()


def test_failed_download_leaves_no_file(served_file, tmp_path):
    with pytest.raises(MvfiError, match="is for flow"):
        mvfi_models.load("raft-large", "cpu", purpose="interpolation")
    served_file.write_bytes(b"other content")
    with pytest.raises(MvfiError, match="invalid hash"):
        mvfi_models.load("raft-large", "cpu")
    served_file.unlink()
    with pytest.raises(MvfiError, match="404"):
        mvfi_models.load("raft-large", "cpu")
    assert not list((tmp_path / "cache/models").iterdir())
