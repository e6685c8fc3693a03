"""Tests of dataset downloads, against a mock HTTP server on the loopback interface."""

import dataclasses
import gzip
import hashlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import are_graphs_equal

from hetaug_pl import ACM, InputError
from hetaug_pl.data.datasets import heco
from hetaug_pl.data.datasets.download import DownloadSource

CONTENT = pickle.dumps([1, 2, 3])


class FileRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(name := self.path.removeprefix("/"))
        if name not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.files[name]) + self.server.missing_byte_count))
        self.end_headers()
        self.wfile.write(self.server.files[name])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), FileRequestHandler) as server:
        server.files, server.requests, server.missing_byte_count = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def source(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HETAUG_DATA", str(tmp_path))
    return DownloadSource("tiny", server.url, {"list.pkl": hashlib.sha256(CONTENT).hexdigest()})


def test_a_file_is_downloaded_once(source, server, tmp_path):
    server.files["list.pkl"] = CONTENT

    assert source.read_pickle("list.pkl") == source.read_pickle("list.pkl") == [1, 2, 3]

    assert server.requests == ["list.pkl"]
    assert [path.name for path in (tmp_path / "tiny").iterdir()] == ["list.pkl"]


@pytest.mark.parametrize(
    ("files", "missing_byte_count", "message"),
    [
        ({}, 0, "HTTP status 404"),
        ({"list.pkl": b"<html>"}, 0, "checksum"),
        ({"list.pkl": CONTENT[:5]}, 9, "Could not download"),
    ],
)
def test_failed_download_caches_nothing_and_reports_url_and_directory(
    source, server, tmp_path, files, missing_byte_count, message
):
    server.files, server.missing_byte_count = files, missing_byte_count

    with pytest.raises(InputError, match=message) as exc_info:
        source.read("list.pkl")

    assert f"{server.url}/list.pkl" in str(exc_info.value)
    assert str(tmp_path / "tiny") in str(exc_info.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_an_edited_file_is_neither_unpickled_nor_overwritten(source, server, tmp_path):
    (tmp_path / "tiny").mkdir()
    (path := tmp_path / "tiny" / "list.pkl").write_bytes(edited_content := pickle.dumps("edited"))

    with pytest.raises(InputError, match=r"list\.pkl does not match its checksum"):
        source.read_pickle("list.pkl")

    assert path.read_bytes() == edited_content
    assert not server.requests


def test_concurrent_downloads_share_one_cache(source, server, tmp_path):
    server.files["list.pkl"] = CONTENT

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(source.read, ["list.pkl"] * 8)) == {CONTENT}

    assert [path.name for path in (tmp_path / "tiny").iterdir()] == ["list.pkl"]


def test_a_downloaded_dataset_equals_the_local_one(server, require_dataset, tmp_path, monkeypatch):
    require_dataset("acm")
    cached_graph = ACM().graph
    server.files = {name: heco.ACM_SOURCE.read(name) for name in heco.ACM_SOURCE.checksums}
    monkeypatch.setattr(heco, "ACM_SOURCE", dataclasses.replace(heco.ACM_SOURCE, base_url=server.url))
    monkeypatch.setenv("HETAUG_DATA", str(tmp_path))

    assert are_graphs_equal(ACM().graph, cached_graph)
    assert len(server.requests) == 7


def test_truncated_archive_without_a_checksum_raises_input_error(source, server, tmp_path):
    source = dataclasses.replace(source, checksums={"rows.gz": None})
    server.files["rows.gz"] = gzip.compress(b"1 2")[:-3]
    with pytest.raises(InputError, match="checksum"):
        source.read("rows.gz")
    assert not list((tmp_path / "tiny").iterdir())

    server.files["rows.gz"] = gzip.compress(b"1 2")
    assert gzip.decompress(source.read("rows.gz")) == b"1 2"
