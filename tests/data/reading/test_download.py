import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from jaxunfold import InputError, read
from jaxunfold.data import download

NAME = "Herwig_Zjet_pTZ-200GeV_3.npz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.server.asked.append((self.path, start))
        body = self.server.body[start if self.server.ranges else 0 :]
        self.send_response(206 if self.server.ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.breaks_at])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    np.savez(tmp_path / NAME, pt=np.arange(1.0, 9001))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.asked = (tmp_path / NAME).read_bytes(), []
        server.ranges, server.breaks_at = True, None
        (tmp_path / "sums").write_text(f"{NAME} {hashlib.sha256(server.body).hexdigest()}\n")
        monkeypatch.setattr(download, "CHECKSUMS", tmp_path / "sums")
        monkeypatch.setenv("JAXUNFOLD_ENERGYFLOW_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("JAXUNFOLD_ENERGYFLOW_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_and_is_cached(server, ranges):
    server.ranges, server.breaks_at = ranges, 40_000
    with pytest.raises(InputError, match="Run again to resume"):
        read("energyflow:herwig:3")
    server.breaks_at = None
    for _ in range(2):
        assert len(read("energyflow:Herwig:3-3")) == 9000
    (_, first), (path, second) = server.asked
    assert (path, first) == (f"/{NAME}", 0)
    assert 0 < second <= 40_000


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    server.body = server.body[::-1]
    with pytest.raises(InputError, match="wrong checksum"):
        read("energyflow:Herwig:3")
    assert not [path for path in (tmp_path / "cache").iterdir() if path.stat().st_size]


@pytest.mark.parametrize("name", ["Sherpa", "Herwig:17", "Herwig:3-1"])
def test_unknown_names(server, name):
    with pytest.raises(InputError, match="Name one of Pythia21"):
        read(f"energyflow:{name}")
    assert not server.asked


def test_every_file_has_a_checksum():
    listed = {line.split()[0] for line in download.CHECKSUMS.read_text().splitlines()[1:]}
    names = [download._file_names(f"energyflow:{name}") for name in download.GENERATORS]
    assert listed == {name for group in names for name in group}
