import hashlib
import io
import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.datasets.catalog import CATALOG, Download

# The tests are small and run in parallel processes, so more threads would only contend.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("LBSN_PYG_DATA")
    if not directory:
        pytest.skip("LBSN_PYG_DATA does not name a directory of real data")
    return Path(directory)


@pytest.fixture(scope="session")
def city():
    return simulate_city(num_users=150, num_pois=400, num_checkins=5000)


class FileServer(HTTPServer):
    """Serves `files` on the loopback address, and records the requested paths."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FileRequestHandler)
        self.files, self.requests, self.truncates_responses = {}, [], False

    def add_file(self, name, content, **fields):
        """Serve `content` under `name`, and return its `Download`."""
        self.files[f"/{name}"] = content
        fields.setdefault("checksum", hashlib.sha256(content).hexdigest())
        return Download(f"http://127.0.0.1:{self.server_port}/{name}", **fields)


class FileRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if (content := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(
            content[: len(content) // 2] if self.server.truncates_responses else content
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def lbsn2vec_bytes():
    """Return the content of a small `.mat` file in the LBSN2Vec layout."""
    checkins = np.array([[1, 1, 30, 8], [2, 168, 900, 7], [1, 5, 900, 7], [2, 9, 31, 7]])
    savemat(file := io.BytesIO(), {"selected_checkins": checkins, "friendship_old": [[1, 3]]})
    return file.getvalue()


@pytest.fixture
def server(monkeypatch, tmp_path, lbsn2vec_bytes):
    """Redirect every catalog entry to a local server, so that no test uses the network."""
    monkeypatch.setenv("LBSN_PYG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer() as server:
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        for name, (first, *_) in CATALOG.items():
            monkeypatch.setitem(CATALOG, name, [server.add_file(first.file_name, lbsn2vec_bytes)])
        yield server
        server.shutdown()
